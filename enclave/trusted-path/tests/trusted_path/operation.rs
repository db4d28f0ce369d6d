use tunic_trusted_path::PathFault;
use tunic_trusted_path::operation::{MAX_DATA_LEN, Operation, Status};

#[test]
fn a_request_holds_no_more_than_its_frame() {
    assert!(Operation::Print.request(&[0; MAX_DATA_LEN]).is_ok());
    let refusal = PathFault::Refused(Status::TooLong);
    assert_eq!(Operation::Print.request(&[0; MAX_DATA_LEN + 1]), Err(refusal));
}

#[test]
fn a_reply_counts_only_for_its_own_operation() {
    // A reply with the status 0 has the layout of a request.
    let reply = Operation::Clock.request(b"data").unwrap();
    assert_eq!(*Operation::Clock.reply(&reply).unwrap(), b"data");
    assert_eq!(Operation::Input.reply(&reply), Err(PathFault::Malformed("the firmware's reply")));
}
