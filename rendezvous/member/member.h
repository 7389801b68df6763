// One launcher's side of the protocol. It has no socket and no clock.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "rendezvous/protocol/protocol.h"

namespace ddprun::rdzv {

/// Two things change independently. The launcher's stage is
///
///     idle -> ready -> running -> finished -> idle or over
///
/// and the link is down, dialling, greeting or up. What the launcher said is kept until the stage
/// moves on, and is sent again whenever the link comes up.
///
/// Until the job is under way a member waits for any coordinator, up to the join timeout. After
/// that, losing the coordinator ends the job; with etcd it stops the ranks and seeks another.
/// While the round is `holding_`, a coordinator that is only out of sight is not lost.
class Member {
 public:
  struct Join {
    std::string facts;
  };
  struct Linked {
    std::string target;  // host:port
    std::string own_address;
    bool own_process = false;
  };
  struct Received {
    Message message;
  };
  struct Close {};
  struct Tick {};
  /// A bare message is the launcher's own word; its round is filled in here. `Outage` answers
  /// `Dial`, or ends a link. `Failed` means that no coordinator will ever have this node.
  using Event = std::variant<Join, msg::Refusal, msg::Fail, msg::Silent, msg::Finish, msg::Line,
                             msg::Stalled, msg::Stuck, msg::Share, msg::StoreOpened, Linked, Outage,
                             Received, Failed, Close, Tick>;

  /// Answer with `Linked`, `Outage` or `Failed`.
  struct Dial {
    bool same_coordinator = false;
    bool predecessor_dead = false;  // the last coordinator's port refused connections
    bool long_silence = false;      // none has been heard from for the silence limit
  };
  /// Ends the link after sending, or the dialling. No event is expected.
  struct HangUp {};
  /// The link is silent, so try a second connection. If it opens first, it replaces the link;
  /// answer with `Linked` then, and otherwise not at all.
  struct SeekBypass {};
  struct Send {
    Message message;
  };
  struct CloseStore {};
  /// Answer with `Stuck` if the ranks are, and otherwise not at all.
  struct CheckRanks {
    std::vector<std::string> unheard;  // addresses; none stands for the coordinator's
  };
  /// Answer `OpenStore` with `StoreOpened`.
  using Effect =
      std::variant<Dial, HangUp, SeekBypass, Send, msg::OpenStore, CloseStore, CheckRanks, Notice>;

  Member(Config config, NodeId id, std::vector<std::string> interfaces, Instant now);

  std::vector<Effect> step(Event event, Instant now);
  /// When `Tick` is due.
  Instant deadline() const;

  msg::Hello hello() const;
  /// The job that this node knows to be under way, or 0.
  NodeId job() const { return job_; }

 private:
  enum class Stage { idle, ready, refusing, running, finished, over };
  enum class LinkState { down, dialling, greeting, up, abandoned };

  void join(const std::string& facts);
  void finish(msg::Finish finish);
  void report_stall(std::vector<Endpoint> clients);
  void receive(Message message);
  void start(msg::Start start);
  void stop_ranks(Stop stop);
  void end_round(Decided decided);
  void deliver_decision();
  void end(std::optional<Notice> notice);
  void repeat_standing_messages();
  void send(Message message);
  void notify(Notice notice);

  void on_linked(Linked linked);
  void on_welcome(const msg::Welcome& welcome);
  void on_outage(Outage outage);
  void watch_link();
  void watch_silence();
  void time_out();
  void lose_coordinator(const Note& how);
  void hang_up();
  void abandon_link();
  bool expects_reconnect() const { return job_ != 0 && !seeking_; }
  Instant held_until() const;
  Instant silence_deadline() const;
  Instant outage_deadline() const;
  void check_ranks(std::vector<std::string> unheard = {});

  Config config_;
  NodeId id_;
  std::vector<std::string> interfaces_;
  Instant now_;
  std::vector<Effect> effects_;

  Stage stage_ = Stage::idle;
  NodeId job_ = 0;
  int round_ = 0;
  bool in_round_ = false;  // as far as the coordinator is concerned
  bool stopping_ = false;
  bool told_of_loss_ = false;
  bool silent_ = false;
  bool holding_ = false;
  bool stuck_ = false;
  Instant finished_at_{};
  std::string facts_;
  std::optional<msg::Refusal> refusal_;
  Instant refused_at_ = kNever;
  std::optional<msg::Fail> failure_;
  std::optional<msg::Finish> result_;
  std::map<Subject, msg::Share> shared_;
  std::optional<msg::StoreOpened> store_;
  std::optional<Decided> decision_;  // held until the launcher can take it
  std::optional<Note> dropped_because_;

  LinkState link_ = LinkState::down;
  bool own_process_ = false;
  bool seeking_ = false;  // for a successor to a lost coordinator
  bool predecessor_dead_ = false;
  bool turned_down_ = false;  // the last dial reached the machine, but no coordinator
  bool endpoint_is_no_host_ = false;
  bool warned_ = false;
  bool awaits_welcome_ = false;
  std::string own_address_;
  std::string coordinator_host_;
  Outage outage_{Topic::no_answer};
  Instant outage_since_;
  Instant heard_{};
  Instant redial_at_;
  Duration redial_delay_{};
  Instant next_remark_;
};

}  // namespace ddprun::rdzv
