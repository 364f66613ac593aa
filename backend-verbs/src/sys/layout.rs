//! Holds every declaration of `sys` against the system's headers, by turning each into a static
//! assertion for the C compiler.

use std::io::Write;
use std::process::{Command, Stdio};

use verbatim_rdma::backend::work::Status;

use super::{cm, constants, dma_buf, mlx5, verbs};

pub(super) struct Structure {
    pub name: &'static str,
    pub extent: &'static str,
    pub size: usize,
    pub align: usize,
    pub fields: &'static [Field],
}

pub(super) struct Field {
    /// The first is the field's path in C.
    pub names: &'static [&'static str],
    pub offset: usize,
    pub size: usize,
}

pub(super) struct Function {
    pub name: &'static str,
    pub arguments: &'static [&'static str],
    pub result: &'static str,
}

/// The macro that hides `ibv_query_port` passes the exported function this same structure.
const PRELUDE: &str = "
#define _compat_ibv_port_attr ibv_port_attr
#include <stddef.h>
#include <infiniband/verbs.h>
#include <infiniband/mlx5dv.h>
#include <rdma/rdma_cma.h>
";

/// Completion statuses are passed on as they come, so these are our constants too.
const STATUSES: &[(&str, Status)] = &[
    ("IBV_WC_SUCCESS", Status::SUCCESS),
    ("IBV_WC_LOC_LEN_ERR", Status::LOCAL_LENGTH),
    ("IBV_WC_LOC_QP_OP_ERR", Status::LOCAL_OPERATION),
    ("IBV_WC_LOC_PROT_ERR", Status::LOCAL_PROTECTION),
    ("IBV_WC_WR_FLUSH_ERR", Status::FLUSHED),
    ("IBV_WC_BAD_RESP_ERR", Status::BAD_RESPONSE),
    ("IBV_WC_LOC_ACCESS_ERR", Status::LOCAL_ACCESS),
    ("IBV_WC_REM_INV_REQ_ERR", Status::REMOTE_INVALID_REQUEST),
    ("IBV_WC_REM_ACCESS_ERR", Status::REMOTE_ACCESS),
    ("IBV_WC_REM_OP_ERR", Status::REMOTE_OPERATION),
    ("IBV_WC_RETRY_EXC_ERR", Status::RETRIES_EXCEEDED),
    ("IBV_WC_RNR_RETRY_EXC_ERR", Status::RNR_RETRIES_EXCEEDED),
    ("IBV_WC_FATAL_ERR", Status::FATAL),
    ("IBV_WC_GENERAL_ERR", Status::GENERAL),
];

fn structure_claims(structure: &Structure) -> Vec<String> {
    let Structure { size, align, .. } = structure;
    let name = format!("struct {}", structure.name);
    let mut claims = match structure.extent {
        "whole" => vec![format!("sizeof({name}) == {size} && _Alignof({name}) == {align}")],
        "prefix" => vec![format!("sizeof({name}) >= {size}")],
        other => panic!("{name} is declared as `{other}`"),
    };
    for field in structure.fields {
        let (path, Field { offset, size, .. }) = (field.names[0], field);
        if !path.starts_with('_') {
            claims.push(format!("offsetof({name}, {path}) == {offset}"));
            claims.push(format!("sizeof((({name} *)0)->{path}) == {size}"));
        }
    }
    claims
}

fn c_type(rust: &str) -> String {
    if let Some(target) = rust.strip_prefix("*mut") {
        return format!("{} *", c_type(target.trim()));
    }
    if let Some(target) = rust.strip_prefix("*const") {
        return format!("{} const *", c_type(target.trim()));
    }
    match rust {
        "" | "c_void" => "void".into(),
        "bool" => "_Bool".into(),
        "c_int" => "int".into(),
        "c_uint" => "unsigned".into(),
        "isize" => "ssize_t".into(),
        "usize" => "size_t".into(),
        "u8" | "u16" | "u32" | "u64" => format!("uint{}_t", &rust[1..]),
        structure => format!("struct {structure}"),
    }
}

fn function_claim(function: &Function) -> String {
    let arguments = match function.arguments {
        [] => vec![c_type("")],
        some => some.iter().map(|rust| c_type(rust)).collect(),
    };
    format!(
        "__builtin_types_compatible_p(__typeof__({}), {} ({}))",
        function.name,
        c_type(function.result),
        arguments.join(", ")
    )
}

/// The error is what the compiler said.
fn compile(claims: &[String]) -> Result<(), String> {
    let mut source = PRELUDE.to_owned();
    for claim in claims {
        source += &format!("_Static_assert({claim}, \"{claim}\");\n");
    }
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-x", "c", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("this test needs a C compiler called cc");
    let mut input = compiler.stdin.take().unwrap();
    input.write_all(source.as_bytes()).unwrap();
    drop(input);
    let output = compiler.wait_with_output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr).into_owned();
    output.status.success().then_some(()).ok_or(complaint)
}

#[test]
#[ignore = "needs a C compiler and rdma-core's headers"]
fn every_size_offset_constant_and_signature_matches_the_headers() {
    let structures = verbs::STRUCTURES.iter().chain(cm::STRUCTURES).chain(mlx5::STRUCTURES);
    let functions = [verbs::FUNCTIONS, cm::FUNCTIONS, mlx5::FUNCTIONS, dma_buf::FUNCTIONS]
        .into_iter()
        .flatten();
    let statuses = STATUSES.iter().map(|(name, status)| (*name, status.0.into()));
    let constants = constants::CONSTANTS.iter().copied().chain(statuses);
    let claims: Vec<_> = (structures.flat_map(structure_claims))
        .chain(functions.map(function_claim))
        .chain(constants.map(|(name, value)| format!("{name} == {value}")))
        .collect();
    if let Err(complaint) = compile(&claims) {
        panic!("{complaint}");
    }
    println!("{} claims hold", claims.len());
}

#[test]
#[ignore = "needs a C compiler and rdma-core's headers"]
fn a_wrong_offset_or_signature_is_caught() {
    let misplaced = structure_claims(&Structure {
        name: "ibv_sge",
        extent: "whole",
        size: 16,
        align: 8,
        fields: &[Field { names: &["lkey"], offset: 8, size: 4 }],
    });
    let mistyped = function_claim(&Function {
        name: "ibv_destroy_qp",
        arguments: &["*mut ibv_cq"],
        result: "c_int",
    });
    for claims in [misplaced, vec![mistyped]] {
        let complaint = compile(&claims).unwrap_err();
        assert!(complaint.contains("assert"), "{complaint}");
    }
}

#[test]
#[ignore = "needs rdma-core's libraries"]
fn the_installed_libraries_export_every_function() {
    super::Api::get().unwrap();
    super::Mlx5Functions::load().unwrap();
}
