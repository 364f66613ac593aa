use super::*;
use crate::device::Loss;

/// An object whose destroy fails as one on a removed device does, and one on bad firmware too.
struct Stubborn;

impl Object for Stubborn {
    const DESTROY: Call = Call::DestroyQp;

    unsafe fn destroy(_: &Api, _: *mut Self) -> Result<()> {
        Err(Failure::new(Self::DESTROY, Errno::EIO))
    }
}

#[test]
#[ignore = "needs rdma-core's libraries"]
fn an_object_that_fails_to_go_keeps_what_it_needs_unless_its_own_device_is_lost() {
    let devices = [(); 2].map(|()| Arc::new(Loss::default()));
    devices[0].note();
    let holders = devices.each_ref().map(|device| {
        let (api, object) = (Api::get().unwrap(), NonNull::<Stubborn>::dangling().as_ptr());
        // SAFETY: the object has no bytes, and its destroy touches nothing.
        let handle = unsafe { Handle::new(api, Call::CreateQp, object, Arc::clone(device)) };
        assert!(handle.unwrap().destroy().is_err());
        Arc::strong_count(device)
    });
    assert_eq!(holders, [1, 2]);
}
