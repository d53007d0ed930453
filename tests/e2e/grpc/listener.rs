//! The standard services, and the limits on connections.

use std::io::Read;
use std::net::TcpStream;

use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::*;

const SERVICES: [&str; 3] = ["tidelog.v1.Admin", "tidelog.v1.Groups", "tidelog.v1.Log"];

#[tokio::test]
async fn health_is_told_for_the_broker_and_each_service() {
    let broker = Broker::start();
    let mut health = HealthClient::new(channel(&broker));
    for service in SERVICES.into_iter().chain([""]) {
        let reply = health.check(HealthCheckRequest { service: service.into() }).await.unwrap();
        assert_eq!(reply.get_ref().status(), ServingStatus::Serving, "{service:?}");
    }
    let unknown = health.check(HealthCheckRequest { service: "other".into() }).await;
    assert_eq!(unknown.unwrap_err().code(), tonic::Code::NotFound);
}

/// The two versions have the same shape, and no type in common.
macro_rules! reflection_test {
    ($name:ident, $version:ident) => {
        #[tokio::test]
        async fn $name() {
            use pb::server_reflection_client::ServerReflectionClient;
            use pb::server_reflection_request::MessageRequest;
            use pb::server_reflection_response::MessageResponse;
            use tonic_reflection::pb::$version as pb;

            let broker = Broker::start();
            let requests = SERVICES.map(|service| pb::ServerReflectionRequest {
                host: String::new(),
                message_request: Some(MessageRequest::FileContainingSymbol(service.into())),
            });
            let mut client = ServerReflectionClient::new(channel(&broker));
            let call = client.server_reflection_info(tokio_stream::iter(requests)).await;
            let mut replies = call.unwrap().into_inner();
            for file in ["admin.proto", "groups.proto", "log.proto"] {
                let reply = next(&mut replies).await.message_response;
                let Some(MessageResponse::FileDescriptorResponse(found)) = reply else {
                    panic!("{reply:?}")
                };
                assert!(String::from_utf8_lossy(&found.file_descriptor_proto[0]).contains(file));
            }
        }
    };
}

reflection_test!(reflection_v1_describes_each_service, v1);
reflection_test!(reflection_v1alpha_describes_each_service, v1alpha);

fn connect(broker: &Broker) -> TcpStream {
    let stream = TcpStream::connect(broker.address()).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream
}

/// A connection that is served begins with the broker's HTTP/2 settings.
fn is_served(stream: &mut TcpStream) -> bool {
    stream.read(&mut [0]).unwrap() == 1
}

#[test]
fn a_connection_past_the_limit_is_closed_until_another_has_gone() {
    let broker = Broker::start_with(&["limits.connections=2", "grpc.idle_timeout=1h"]);
    let [mut first, mut second, mut third] = [(); 3].map(|()| connect(&broker));
    assert_eq!([&mut first, &mut second, &mut third].map(is_served), [true, true, false]);
    eventually("the limit is named", || broker.log().contains("limits.connections is 2"));
    drop(first);
    eventually("there is room again", || is_served(&mut connect(&broker)));
}

#[test]
fn a_silent_peer_is_closed() {
    let broker = Broker::start_with(&["grpc.idle_timeout=1s"]);
    let closed = connect(&broker).read_to_end(&mut Vec::new());
    assert!(closed.is_ok(), "{closed:?}");
}
