//! The functions of `dapl_adapter_util.h`, what stands for each here, and the tests of that.

use std::collections::BTreeSet;
use std::env;
use std::process::Command;

use ibkit_testing::generated;
use ibkit_testing::process::Run;

use crate::rig::*;

struct Row {
    functions: &'static [&'static str],
    here: String,
    tests: &'static [&'static str],
}

/// The name of a public type or method, which must exist. A generic method needs a type.
macro_rules! item {
    ($owner:ident) => {{
        let _: Option<ib_dapl::$owner>;
        concat!("`", stringify!($owner), "`")
    }};
    ($owner:ident::$method:ident $(as $kind:ty)?) => {{
        let _ $(: $kind)? = ib_dapl::$owner::$method;
        concat!("`", stringify!($owner), "::", stringify!($method), "`")
    }};
}

macro_rules! row {
    (
        $($function:ident),+ => $text:literal
            $(, $owner:ident $(::$method:ident)? $(as $kind:ty)?)*;
        $($test:ident)*
    ) => {
        Row {
            functions: &[$(stringify!($function)),+],
            here: format!($text $(, item!($owner $(::$method)? $(as $kind)?))*),
            tests: &[$(stringify!($test)),*],
        }
    };
}

#[test]
fn all_62_have_items_and_tests_and_the_manual_lists_them() -> Result<()> {
    let rows = rows();
    let functions = Vec::from_iter(rows.iter().flat_map(|row| row.functions));
    assert_eq!((functions.len(), BTreeSet::from_iter(&functions).len()), (62, 62));

    let listed = Command::new(env::current_exe()?).arg("--list").read()?;
    for Row { functions, here, tests } in &rows {
        assert_eq!(tests.is_empty(), here.starts_with("Not needed: "), "{functions:?}");
        for test in *tests {
            assert!(listed.contains(&format!("::{test}: test")), "there is no test {test}");
        }
    }

    let code = |names: &[&str]| Vec::from_iter(names.iter().map(|it| format!("`{it}`"))).join(", ");
    let cells = rows.into_iter().map(|row| [code(row.functions), row.here, code(row.tests)]);
    let table = generated::table(["Entry point", "Here", "Test"], cells);
    generated::check("docs/interfaces.md", "entry-points", &table)
}

#[allow(clippy::useless_format, reason = "a row without items is formatted as the others are")]
fn rows() -> Vec<Row> {
    vec![
        row! {
            dapls_ib_state_init, dapls_ib_state_fini => "Not needed: there is nothing process-wide to set up";
        },
        row! {
            dapls_ib_cqd_create, dapls_ib_cqd_destroy => "Not needed: every endpoint has a dispatcher, so none needs a dummy CQ";
        },
        row! {
            dapl_set_remote_lid => "Not needed: it stands in for a broken connection manager, and ours finds the path";
        },
        row! {
            dapls_ib_enum_hcas => "{}", Adapter::list;
            an_adapter_opens_by_each_of_its_names
        },
        row! {
            dapls_ib_open_hca => "{}, {}", Adapter::open, Registry::find;
            an_adapter_opens_by_each_of_its_names
            debians_file_is_read_whole
        },
        row! {
            dapls_ib_close_hca => "dropping the {} and its objects", Adapter;
            objects_drop_in_any_order_and_leave_nothing
        },
        row! {
            dapls_ib_query_hca => "{}, {}", Adapter::attributes, Adapter::address;
            the_attributes_are_the_limits
        },
        row! {
            dapls_ib_pd_alloc => "{}", Adapter::create_zone;
            zones_and_adapters_keep_their_objects_apart
        },
        row! {
            dapls_ib_pd_free => "dropping the {}", Zone;
            objects_drop_in_any_order_and_leave_nothing
        },
        row! {
            dapls_ib_mr_register => "{}, {}, {}", Zone::allocate, Zone::register, Zone::expose;
            a_region_grants_its_privileges_until_it_is_freed
        },
        row! {
            dapls_ib_mr_register_lmr => "{}", Zone::register_over;
            a_region_over_a_region_has_its_own_zone_and_privileges
        },
        row! {
            dapls_ib_mr_register_shared => "{}", Zone::share;
            users_of_a_cookie_share_a_region
        },
        row! {
            dapls_ib_mr_deregister => "{}, or a drop", Region::free;
            a_region_grants_its_privileges_until_it_is_freed
        },
        row! {
            dapls_ib_lmr_sync_rdma_common => "{}",
                Region::sync as fn(_, Vec<_>) -> _;
            a_sync_checks_its_segments
        },
        row! {
            dapls_ib_mw_alloc => "{}", Region::create_window;
            a_window_opens_a_range_until_it_is_rebound_or_unbound
        },
        row! {
            dapls_ib_mw_bind => "{}", Window::bind;
            a_window_opens_a_range_until_it_is_rebound_or_unbound
        },
        row! {
            dapls_ib_mw_unbind => "{}", Window::unbind;
            a_window_opens_a_range_until_it_is_rebound_or_unbound
        },
        row! {
            dapls_ib_mw_free => "dropping the {}", Window;
            a_bind_keeps_its_place_among_sends_and_a_drop_closes_the_window
        },
        row! {
            dapls_ib_qp_alloc => "{}",
                Zone::create_endpoint as fn(_, _, Dispatchers<'static>) -> _;
            the_attributes_are_the_limits
        },
        row! {
            dapls_ib_qp_modify => "{}",
                Endpoint::modify as fn(_, _, Dispatchers<'static>) -> _;
            an_unconnected_endpoint_is_modified
        },
        row! {
            dapls_ib_reinit_ep => "{}",
                Endpoint::reinit as fn(_, Dispatchers<'static>) -> _;
            an_endpoint_is_reinitialised_and_connects_again
        },
        row! {
            dapls_ib_qp_free => "dropping the {}", Endpoint;
            a_dropped_endpoint_gives_its_cookies_back
        },
        row! {
            dapls_ib_max_request_iov => "{}, for which the device makes the room", EndpointAttributes::inline;
            inline_data_has_the_room_that_the_device_grants
        },
        row! {
            dapls_ib_connect => "{}", Endpoint::connect;
            private_data_and_addresses_travel_both_ways
            connecting_times_out_and_gives_the_receives_back
        },
        row! {
            dapls_ib_connected => "{}, {}", Endpoint::state, Event::into_established;
            private_data_and_addresses_travel_both_ways
        },
        row! {
            dapls_ib_cm_remote_addr => "{}, {}", ConnectionRequest::peer_addr, Endpoint::peer_addr;
            private_data_and_addresses_travel_both_ways
        },
        row! {
            dapls_ib_disconnect => "{}, {}", Endpoint::disconnect, Endpoint::abort;
            a_graceful_disconnect_delivers_what_was_posted
            an_abrupt_disconnect_flushes_both_ends
        },
        row! {
            dapls_ib_disconnect_clean => "{}", Endpoint::abort;
            an_attempt_can_be_aborted_and_its_acceptance_then_fails
        },
        row! {
            dapls_ib_setup_conn_listener => "{}", Adapter::listen;
            a_qualifier_is_a_port_until_its_service_point_is_dropped
        },
        row! {
            dapls_ib_remove_conn_listener => "dropping the {}", ServicePoint;
            a_qualifier_is_a_port_until_its_service_point_is_dropped
        },
        row! {
            dapls_ib_accept_connection => "{}", ConnectionRequest::accept;
            private_data_and_addresses_travel_both_ways
        },
        row! {
            dapls_ib_reject_connection => "{}", ConnectionRequest::reject;
            a_rejection_tells_the_peers_program_from_the_rest
        },
        row! {
            dapls_ib_handoff_connection => "{}", ConnectionRequest::hand_off;
            a_request_is_handed_to_another_qualifier
        },
        row! {
            dapls_ib_cq_alloc => "{}", Adapter::create_dispatcher;
            the_attributes_are_the_limits
        },
        row! {
            dapls_ib_cq_resize => "{}", Dispatcher::resize;
            a_resize_keeps_the_events_and_makes_room
        },
        row! {
            dapls_ib_cq_free => "dropping the {}", Dispatcher;
            objects_drop_in_any_order_and_leave_nothing
        },
        row! {
            dapls_ib_cq_peek => "{}", Dispatcher::peek;
            events_are_peeked_at_and_dequeued_once
        },
        row! {
            dapls_ib_event_poll => "{}, {}, {}", Dispatcher::dequeue, Dispatcher::wait, Dispatcher::wait_for;
            a_wait_times_out_below_its_threshold_and_loses_nothing
            a_wait_that_loses_its_peer_returns_with_every_cookie
        },
        row! {
            dapls_ib_event_wakeup => "{}", Waker::wake;
            a_wait_is_woken_once_and_loses_nothing
        },
        row! {
            dapls_set_cq_notify => "{}, before it sleeps", Dispatcher::wait;
            a_sleeper_hears_every_completion
        },
        row! {
            dapls_set_cqN_notify => "{}", Dispatcher::notify_after;
            a_notifier_returns_each_dispatcher_at_its_threshold
        },
        row! {
            dapls_ib_cno_alloc, dapls_ib_cno_free => "{}, and its drop", Notifier::new;
            a_notifier_returns_each_dispatcher_at_its_threshold
        },
        row! {
            dapls_ib_modify_cno => "{}, {}", Notifier::attach, Notifier::detach;
            a_notifier_returns_each_dispatcher_at_its_threshold
        },
        row! {
            dapls_ib_cno_wait => "{}", Notifier::wait;
            a_notifier_returns_each_dispatcher_at_its_threshold
        },
        row! {
            dapls_ib_setup_async_callback => "{}", Adapter::report_to;
            a_full_dispatcher_refuses_requests_and_reports_it
        },
        row! {
            dapls_ib_async_callback => "{}", AsyncEvent;
            a_broken_endpoint_is_an_async_event
            a_removed_device_breaks_every_endpoint
        },
        row! {
            dapls_ib_get_async_event => "the number of an {}", AsyncEvent;
            a_port_that_is_down_is_reported_and_reaches_nobody
        },
        row! {
            dapls_ib_store_premature_events, dapls_ib_poll_premature_events => "the {} holds and replays them", Dispatcher;
            receives_before_established_are_held_and_keep_their_order
            early_receives_are_held_without_holding_up_other_endpoints
        },
        row! {
            dapls_ib_free_premature_events => "the {} gives them back", Dispatcher;
            held_receives_come_back_if_the_connection_is_never_established
        },
        row! {
            dapls_ib_post_send_one, dapls_ib_post_recv_one => "{} with a {}, {}",
                Endpoint::post as fn(_, _, Buffer, _) -> _, Transfer, Endpoint::post_recv;
            each_transfer_moves_its_bytes_and_returns_its_cookie
        },
        row! {
            dapls_ib_post_send, dapls_ib_post_recv => "{} and {} with a chain of buffers, and {}",
                Endpoint::post as fn(_, _, Buffer, _) -> _, Endpoint::post_recv, CompletionFlags;
            chained_buffers_gather_and_scatter
            flags_suppress_or_defer_a_success
        },
        row! {
            dapls_ib_srq_alloc => "{}", Zone::create_shared_queue;
            each_receive_names_its_endpoint
        },
        row! {
            dapls_ib_post_srq => "{}", SharedQueue::post_recv;
            each_receive_names_its_endpoint
        },
        row! {
            dapls_ib_srq_lookup_ep => "{}", Completion::endpoint;
            each_receive_names_its_endpoint
        },
        row! {
            dapls_ib_srq_resize => "{}", SharedQueue::resize;
            a_resize_keeps_the_receives_and_the_watermark_is_reported
        },
        row! {
            dapls_ib_srq_free => "dropping the {}", SharedQueue;
            the_receives_come_back_when_the_queue_and_its_endpoints_are_gone
        },
    ]
}
