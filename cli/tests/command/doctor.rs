use crate::{run, verbatim, verbatim_without_libraries};

#[test]
fn a_missing_library_is_the_first_fault() {
    let ran = run(verbatim_without_libraries("doctor")).failed("libibverbs.so.1", "install");
    assert!(ran.stdout.ends_with("this host is not ready for RDMA\n"), "{ran:#?}");
}

#[test]
fn it_agrees_with_the_kernel_about_this_host() {
    let kernel_devices = std::fs::read_dir("/sys/class/infiniband").map_or(0, Iterator::count);
    let ran = run(verbatim("doctor --json"));
    let json = ran.json();
    let findings = json["findings"].as_array().unwrap();
    let faults: Vec<_> = findings.iter().filter(|it| it["severity"] == "fault").collect();
    assert_eq!(ran.status, Some(i32::from(!faults.is_empty())));
    assert!(json["devices"].as_array().unwrap().len() <= kernel_devices);
    let offers_rxe = faults.iter().any(|it| it["remedy"].to_string().contains("rdma link add"));
    assert_eq!(offers_rxe, kernel_devices == 0, "{json}");
}
