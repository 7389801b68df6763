#include "rendezvous/net/session.h"

#include <deque>
#include <random>
#include <system_error>
#include <utility>

#include "rendezvous/member/member.h"
#include "rendezvous/net/coordinator_driver.h"
#include "rendezvous/net/finder.h"
#include "rendezvous/net/store_host.h"

namespace ddprun::rdzv {
namespace {

constexpr Duration kCloseLimit{1900};

NodeId random_node_id() {
  std::random_device source;
  return (NodeId{source()} << 32 | source()) | NodeId{1} << 63;
}

std::string bounded(std::string payload) {
  if (payload.size() > kMaxPayloadBytes) payload.resize(kMaxPayloadBytes);
  return payload;
}

}  // namespace

/// Gives the `Member` its link and its clock, and holds the coordinator and the store when they
/// fall to this node.
class Session::Impl : public std::enable_shared_from_this<Impl> {
 public:
  Impl(Loop& loop, Config config, std::function<void(Notice)> notify, Probes probes)
      : loop_(loop),
        config_(std::move(config)),
        probes_(std::move(probes)),
        notify_(std::move(notify)),
        id_(config_.endpoints.empty() ? 1 : random_node_id()),
        member_(config_, id_,
                config_.endpoints.empty() ? std::vector<std::string>() : interface_addresses(),
                clock_now()),
        farewells_(loop, [this] { continue_closing(); }),
        store_(loop, config_, probes_, store_handlers()),
        finder_((config_.backend == Backend::etcd ? make_etcd_finder : make_endpoint_finder)(
            loop, config_, finder_handlers())),
        bypass_dialer_(loop) {
    feed(Member::Tick{});
  }

  void feed(Member::Event event) {
    // An effect may be answered at once, and the answer has to wait for the effects before it.
    events_.push_back(std::move(event));
    if (std::exchange(stepping_, true)) return;
    while (!events_.empty()) {
      auto effects = member_.step(std::move(events_.front()), clock_now());
      events_.pop_front();
      for (auto& effect : effects) perform(effect);
    }
    stepping_ = false;
    member_timer_ = call_at(loop_, member_.deadline(), [this] { feed(Member::Tick{}); });
  }

  void feed_coordinator(Coordinator::Event event) {
    if (coordinator_) coordinator_->feed(std::move(event));
  }

  void close(std::function<void()> done) {
    notices_.clear();
    notify_ = nullptr;
    feed(Member::Close{});
    on_closed_ = std::move(done);
    close_timer_ = call_after(loop_, kCloseLimit, [this] { finish_closing(); });
    continue_closing();
  }

 private:
  StoreHost::Handlers store_handlers() {
    return {
        .on_stalled =
            [this](std::vector<Endpoint> clients) { feed(msg::Stalled{0, std::move(clients)}); },
        .on_complaint = [this](Note note) { post(Say{std::move(note)}); },
        .on_torchrun =
            [this](const std::string& address, const std::string& run_id) {
              feed_coordinator(Coordinator::Stranger{{Topic::torchrun_peer, address}, run_id});
            }};
  }

  Finder::Handlers finder_handlers() {
    return {.on_hosting = [this](auto takeover) { host(std::move(takeover)); },
            .on_dialled =
                [this](ConnectionPtr connection, Outage outage) {
                  if (!connection) return feed(std::move(outage));
                  target_ = std::move(outage.host);
                  link_opened_ = false;
                  coordinator_address_ = host_of(connection->remote());
                  link_ = make_link(std::move(connection));
                },
            .on_ending = [this](Message message) { feed(Member::Received{std::move(message)}); },
            .on_give_up =
                [this](Problem problem) {
                  if (coordinator_) return feed_coordinator(msg::Abort{std::move(problem)});
                  feed(Failed{std::move(problem)});
                },
            .on_deposed =
                [this] {
                  coordinator_.reset();
                  feed(Outage{Topic::deposed, config_.host_name});
                },
            .on_saved = [this](int serial) { feed_coordinator(Coordinator::Saved{serial}); },
            .visitors = {.on_launcher =
                             [this](ConnectionPtr connection) {
                               if (coordinator_) coordinator_->accept(std::move(connection));
                             },
                         .on_store_client =
                             [this](const ConnectionPtr& connection) {
                               store_.serve_visitor(connection);
                             },
                         .on_complaint = [this](Note note) { post(Say{std::move(note)}); }},
            .address_of = probes_.address_of};
  }

  void host(std::optional<Coordinator::Takeover> takeover) {
    coordinator_.emplace(
        loop_, config_, id_, farewells_, std::move(takeover),
        CoordinatorDriver::Handlers{
            .to_own_member =
                [this](Message message) { feed(Member::Received{std::move(message)}); },
            .on_starting = [this](const Connection& link) { store_.gate().vouch_for(link); },
            .on_notice = [this](Notice notice) { post(std::move(notice)); },
            .on_save = [this](const Coordinator::Save& save) { finder_->save(save); },
            .on_done = [this] { continue_closing(); }});
    feed(Member::Linked{.target = config_.host_name, .own_process = true});
  }

  /// The handlers serve a bypass too, which exists only until it opens or the link is heard from.
  std::shared_ptr<Link> make_link(ConnectionPtr connection) {
    return std::make_shared<Link>(
        loop_, std::move(connection), Link::Side::member, config_,
        Link::Handlers{.on_open =
                           [this] {
                             if (bypass_) link_ = std::move(bypass_);
                             link_opened_ = true;
                             feed(Member::Linked{target_, host_of(link_->connection().local())});
                           },
                       .on_message =
                           [this](Message message) {
                             drop_bypass();
                             feed(Member::Received{std::move(message)});
                           },
                       .on_end = std::bind_front(&Impl::on_link_end, this)});
  }

  void seek_bypass() {
    // One that is connected is waiting for a coordinator that is busy or stopped.
    if (!link_ || bypass_) return;
    bypass_dialer_.connect(link_->connection().remote(),
                           [this](ConnectionPtr connection, const Outage&) {
                             if (connection) bypass_ = make_link(std::move(connection));
                           });
  }

  void drop_bypass() {
    bypass_dialer_.cancel();
    bypass_.reset();
  }

  void on_link_end(const Link::End& end) {
    drop_bypass();
    if (link_->is_connected()) return;  // it was the bypass
    link_.reset();
    if (!link_opened_ && member_.job() == 0) {
      const auto problem = end.why == Link::End::Why::mismatch ? Problem{end.mismatch}
                                                               : finder_->on_handshake_failed(end);
      if (problem) return feed(Failed{*problem});
    }
    if (end.why == Link::End::Why::closed) return feed(Outage{Topic::closed, target_});
    const bool silent = end.why == Link::End::Why::no_answer;
    feed(Outage{silent ? Topic::accepts_but_silent : Topic::port_is_foreign, target_});
  }

  void perform(Member::Effect& effect) {
    std::visit(Overloaded{
                   [&](Member::Dial& e) { finder_->dial(e, member_.hello()); },
                   [&](Member::HangUp&) {
                     finder_->cancel();
                     drop_bypass();
                     if (link_) farewells_.add(std::exchange(link_, nullptr)->release());
                   },
                   [&](Member::SeekBypass&) { seek_bypass(); },
                   [&](Member::Send& e) {
                     if (link_) return link_->send(e.message);
                     feed_coordinator(Coordinator::Received{kOwnLink, std::move(e.message)});
                   },
                   [&](msg::OpenStore& e) { feed(store_.open(e, finder_->port())); },
                   [&](Member::CloseStore&) {
                     store_.close();
                     rank_check_.reset();
                   },
                   [&](Member::CheckRanks& e) { check_ranks(std::move(e.unheard)); },
                   [&](Notice& e) {
                     if (const auto* started = std::get_if<Started>(&e)) {
                       store_port_ = started->assignment.master_port;
                       store_.show_pass(started->assignment);
                     }
                     post(std::move(e));
                   },
               },
               effect);
  }

  void check_ranks(std::vector<std::string> unheard) try {
    if (!probes_.ranks_are_stuck || rank_check_) return;
    if (unheard.empty()) unheard = {coordinator_address_};
    rank_check_.emplace(loop_,
                        [this, unheard, probe = probes_.ranks_are_stuck, port = store_port_] {
                          return [this, stuck = probe(unheard, port)] {
                            rank_check_.reset();
                            if (stuck) feed(msg::Stuck{});
                          };
                        });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // No thread now; the member asks again.
  }

  void post(Notice notice) {
    if (!notify_) return;
    notices_.push_back(std::move(notice));
    if (!notice_timer_) notice_timer_ = call_after(loop_, {}, [this] { deliver_notices(); });
  }

  void deliver_notices() {
    notice_timer_.reset();
    // The launcher may close or destroy the session in its handler.
    const auto self = shared_from_this();
    for (size_t left = notices_.size(); left > 0 && !notices_.empty() && self.use_count() > 1;
         --left) {
      Notice notice = std::move(notices_.front());
      notices_.pop_front();
      const auto notify = notify_;
      notify(std::move(notice));
    }
  }

  void continue_closing() {
    if (!on_closed_ || (coordinator_ && !coordinator_->done())) return;
    if (!std::exchange(resigning_, true)) {
      return finder_->resign(member_.hello(), [this] {
        resigned_ = true;
        continue_closing();
      });
    }
    if (resigned_ && farewells_.empty())
      close_timer_ = call_after(loop_, {}, [this] { finish_closing(); });
  }

  void finish_closing() {
    coordinator_.reset();
    finder_.reset();
    std::exchange(on_closed_, nullptr)();
  }

  Loop& loop_;
  const Config config_;
  const Probes probes_;
  std::function<void(Notice)> notify_;
  NodeId id_;
  Member member_;
  Farewells farewells_;
  StoreHost store_;
  uint16_t store_port_ = 0;
  std::optional<BlockingCall> rank_check_;
  std::unique_ptr<Finder> finder_;
  std::optional<CoordinatorDriver> coordinator_;

  std::shared_ptr<Link> link_;  // to a coordinator in another process
  std::string target_;
  std::string coordinator_address_;
  bool link_opened_ = false;
  Dialer bypass_dialer_;
  std::shared_ptr<Link> bypass_;

  std::deque<Member::Event> events_;
  bool stepping_ = false;
  std::deque<Notice> notices_;
  Timer member_timer_;
  Timer notice_timer_;

  std::function<void()> on_closed_;
  Timer close_timer_;
  bool resigning_ = false;
  bool resigned_ = false;
};

Session::Session(boost::asio::io_context& io, Config config, std::function<void(Notice)> notify,
                 Probes probes)
    : impl_(std::make_shared<Impl>(io, std::move(config), std::move(notify), std::move(probes))) {}

Session::~Session() = default;

void Session::join(std::string facts) { impl_->feed(Member::Join{std::move(facts)}); }

void Session::refuse(std::string payload) {
  impl_->feed(msg::Refusal{bounded(std::move(payload))});
}

void Session::fail(std::string payload) {
  impl_->feed(msg::Fail{.payload = bounded(std::move(payload))});
}

void Session::set_silent(bool silent) { impl_->feed(msg::Silent{.silent = silent}); }

void Session::announce(std::string text) { impl_->feed(msg::Line{{.detail = std::move(text)}}); }

void Session::share(Subject subject, std::string payload) {
  impl_->feed(msg::Share{.content = {subject, bounded(std::move(payload))}});
}

void Session::publish(Subject subject, std::vector<std::string> payloads) {
  for (std::string& payload : payloads) payload = bounded(std::move(payload));
  impl_->feed_coordinator(Coordinator::Publish{subject, std::move(payloads)});
}

void Session::finish(RoundResult result) {
  impl_->feed(msg::Finish{.succeeded = result.succeeded,
                          .leaving = result.leaving,
                          .gives_way = result.gives_way,
                          .only_to_spare = result.only_to_spare,
                          .payload = bounded(std::move(result.payload))});
}

void Session::decide(std::string payload, bool may_restart) {
  impl_->feed_coordinator(Coordinator::Decide{bounded(std::move(payload)), may_restart});
}

void Session::close(std::function<void()> done) { impl_->close(std::move(done)); }

}  // namespace ddprun::rdzv
