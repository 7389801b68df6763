// A job of simulated launchers: the real state machines, with a made-up network, clock and etcd.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <variant>
#include <vector>

#include "rendezvous/coordinator/coordinator.h"
#include "rendezvous/member/member.h"

namespace ddprun::rdzv::simulation {

class Cluster {
 public:
  struct Launcher {
    Config config;
    NodeId id = 0;
    std::optional<Member> member;
    std::unique_ptr<Coordinator> coordinator;
    bool alive = true;  // the process exists
    Instant frozen_until{};
    Instant cut_off_until{};

    std::vector<Notice> notices;

    // The driver's own state.
    LinkId link = kOwnLink;
    uint64_t dial = 0;
    Launcher* last_coordinator = nullptr;
    Instant wake_at = kNever;
    bool closing = false;
    bool ranks_stuck = false;
    bool frozen(Instant now) const { return now < frozen_until; }
  };

  explicit Cluster(uint64_t seed) : random_(seed) {}

  /// Without etcd, the launcher with `is_host` coordinates.
  Launcher& start(Config config);
  /// A call by the launcher. Notices follow from `run`, through `on_notice`.
  void call(Launcher& launcher, Member::Event event);
  void decide(Launcher& launcher, std::string payload, bool may_restart);
  void publish(Launcher& launcher, Coordinator::Publish outcome);
  /// The launcher exits in good order.
  void close(Launcher& launcher);

  void kill(Launcher& launcher);
  /// Resets its connection; whatever was on its way is lost.
  void break_link(Launcher& launcher);
  /// Its connection carries nothing more, and neither end is told.
  void swallow_link(Launcher& launcher);

  void after(Duration delay, std::function<void()> action);
  /// Runs once the launcher is not frozen, and not at all if it has died.
  void after(Duration delay, Launcher& launcher, std::function<void()> action);
  /// Returns whether anything is still to happen.
  bool run(Duration span);

  Instant now() const { return now_; }
  int roll(int below) { return static_cast<int>(random_() % below); }
  const std::vector<std::unique_ptr<Launcher>>& launchers() const { return launchers_; }

  std::function<void(Launcher&, const Notice&)> on_notice = [](Launcher&, const Notice&) {};
  Duration most_latency{1};
  int repeat_percent = 0;
  bool through_wire = false;  // encode and decode every message
  bool keeps_notices = true;  // in each launcher's `notices`
  /// What a launcher does at once comes before any other's turn, as on a machine of its own. That
  /// rules out some races, and saves fetching each launcher of a large job from memory again.
  bool finishes_turns = false;
  Instant etcd_down_until{};

 private:
  /// The end of the stream, a frame, or a message that skips the encoding.
  using Parcel = std::variant<std::monostate, std::string, std::shared_ptr<Message>>;
  struct Appointment {
    std::function<void()> action;
    Launcher* launcher = nullptr;
  };
  /// One direction of a connection.
  struct Pipe {
    std::vector<Parcel> waiting;
    bool open = true;  // the receiver has not closed
    bool scheduled = false;
  };
  struct Link {
    Launcher* member = nullptr;
    Launcher* host = nullptr;
    Pipe to_member;
    Pipe to_host;
    bool swallowed = false;
  };

  void keep(Appointment appointment);
  void feed(Launcher& launcher, Coordinator::Event event);
  void perform(Launcher& launcher, Member::Effect& effect);
  void perform(Launcher& launcher, Coordinator::Effect& effect);
  void notify(Launcher& launcher, Notice notice);
  void set_alarm(Launcher& launcher);
  void find(Launcher& launcher, Member::Dial dial);
  void elect(Launcher& launcher, Member::Dial dial);
  void campaign(Launcher& launcher, Member::Dial dial);
  void host(Launcher& launcher, std::optional<Coordinator::Takeover> takeover);
  void connect(Launcher& launcher, Launcher* target);
  void bypass(Launcher& launcher);
  void hang_up(Launcher& launcher);
  bool answers(const Launcher& caller, const Launcher* target) const;
  void save(Launcher& launcher, const Coordinator::Save& save);
  void drop_coordinator(Launcher& launcher);
  void depose_when_reachable(Launcher& launcher);
  /// No message is the end of the stream.
  void transmit(LinkId id, bool to_host, const Message* message);
  void deliver(LinkId id, bool to_host);
  bool reaches_etcd(const Launcher& launcher) const;

  std::mt19937_64 random_;
  Instant now_{std::chrono::hours(1)};
  std::map<Instant, std::deque<Appointment>> agenda_;
  std::deque<Appointment> rest_of_turn_;
  std::vector<std::unique_ptr<Launcher>> launchers_;
  std::deque<Link> links_{1};  // by id; kOwnLink's is unused
  Launcher* host_ = nullptr;   // at the endpoint, or in etcd
  Instant host_silent_since_ = kNever;
  NodeId departed_ = 0;
  uint16_t last_port_ = 0;
  std::optional<JobRecord> record_;
  int saved_serial_ = 0;
};

}  // namespace ddprun::rdzv::simulation
