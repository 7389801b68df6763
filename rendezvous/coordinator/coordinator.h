// The one node that decides who runs, and what follows a round. It has no socket and no clock.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "rendezvous/protocol/protocol.h"

namespace ddprun::rdzv {

using LinkId = uint64_t;
/// To the member in the coordinator's own process. It never breaks, and gets no heartbeats.
inline constexpr LinkId kOwnLink = 0;

/// A round goes through these phases:
///
///     gathering -> saving -> opening -> running -> judging -> deciding -> gathering or ended
///
/// `saving` and `deciding` wait for etcd and pass at once without it; `opening` waits for node 0's
/// store. Losing a chosen node before `running` returns to `gathering`. In `running` the first
/// reason to stop is sent to all, and the phase lasts until every slot has a result or has lost
/// its node. Nodes without a slot are spares.
///
/// A node that is silent is given up, unless the job could not go on without it. Then the round is
/// `holding_`: ending it would gain nothing, so it lasts for as long as the ranks in sight go on.
///
/// A coordinator that takes over resumes from the record, with every node disconnected. It does
/// not know who was told to start, so it stops that round.
class Coordinator {
 public:
  struct Received {
    LinkId link = 0;
    Message message;
  };
  struct Closed {
    LinkId link = 0;
    bool timed_out = false;  // so it says nothing about the launcher at the other end
  };
  struct Decide {
    std::string payload;
    bool may_restart = false;
  };
  struct Publish {
    Subject subject = Subject::nodes;
    std::vector<std::string> payloads;  // one for all, or one for each node rank
  };
  struct Saved {
    int serial = 0;
  };
  /// Something that is not a member was turned away before it could say hello.
  struct Stranger {
    Note why;
    std::string run_id;  // if it showed one
  };
  struct Tick {};
  using Event = std::variant<Received, Closed, Decide, Publish, Saved, Stranger, msg::Abort, Tick>;

  struct Send {
    std::vector<LinkId> links;
    Message message;
  };
  /// Close after sending. No `Closed` is expected.
  struct HangUp {
    LinkId link = 0;
  };
  /// Answer with `Saved` once etcd has it. A later one replaces it.
  struct Save {
    JobRecord record;
    int serial = 0;
  };
  /// A notice is for the coordinator's own launcher.
  using Effect = std::variant<Send, HangUp, Save, Notice>;

  struct Takeover {
    JobRecord record;
    NodeId dead_predecessor = 0;  // set if its port refused connections
  };

  /// `self` is the member on `kOwnLink`.
  Coordinator(Config config, NodeId self, Instant now, std::optional<Takeover> takeover = {});

  Coordinator(const Coordinator&) = delete;  // `links_` points into `nodes_`

  std::vector<Effect> step(Event event, Instant now);
  /// When `Tick` is due.
  Instant deadline() const;
  /// The job is over and every node has been told.
  bool done() const { return phase_ == Phase::ended && nodes_.empty(); }

 private:
  enum class Phase { gathering, saving, opening, running, judging, deciding, ended };

  struct Node {
    msg::Hello hello;
    std::optional<LinkId> link;
    Instant heard{};
    Instant lost_at = kNever;     // while it has no link
    bool warned = false;          // of its silence
    bool timed_out = false;       // its link did
    bool may_be_holding = false;  // its ranks may go on without word from us
    bool inherited = false;       // known only from the record
    uint64_t arrival = 0;
    bool ready = false;
    std::string facts;
    std::optional<size_t> slot;
    bool survivor = false;  // it ran the last round, so the next one waits for it
    bool leaving = false;
  };

  struct Slot {
    NodeId node = 0;
    std::string host;
    Assignment assignment;
    bool silent = false;
    bool done = false;
    std::optional<msg::Finish> result;
    std::optional<Problem> loss;
  };

  struct Exchange {
    std::vector<std::string> latest;  // by node rank, like the next
    std::vector<bool> is_new;
    size_t new_and_running = 0;
  };

  /// Kept up to date so that no message costs a pass over all nodes.
  struct Tally {
    int staying = 0;
    int ready = 0;
    int awaited = 0;
  };

  // coordinator.cpp
  void resume(const Takeover& takeover);
  void receive(LinkId link, Message message);
  void tick();
  void send(const Node& node, Message message);
  void broadcast(Message message);
  void say(Note note);
  void fail_job(Note what, std::vector<Note> evidence = {});
  void end_with(Message final_message);
  void refuse(Node& node, msg::Refusal refusal);
  void spread_refusal();
  bool durable() const { return config_.backend == Backend::etcd; }
  bool in_round() const { return phase_ >= Phase::running && phase_ <= Phase::deciding; }
  void greet(LinkId link, msg::Hello hello);
  void answer_probe(LinkId link, const msg::Hello& hello);
  std::optional<Note> find_other_job(const msg::Hello& hello) const;
  void set_under_way();
  bool has_run_its_command(const Node& node) const;
  void admit(LinkId link, msg::Hello hello);
  void catch_up(Node& node);
  void turn_away(LinkId link, const msg::Hello& hello, const Note& why);
  void note_stranger(const Note& why, bool certainly_ours);
  std::map<LinkId, msg::Hello> take_contenders(const Node& node);
  void reject_contenders(const Node& node);
  void unlink(const Closed& closed);
  void drop(NodeId id, const Note& how);
  void on_node_leaving(Node& node);
  bool ranks_in_sight_go_on();
  void check_liveness();
  void report_silences();
  void extend_deadlines(Duration lateness);
  void count(const Node& node, int sign);
  msg::Welcome welcome() const;
  template <typename Change>
  void edit(Node& node, Change change) {
    count(node, -1);
    change();
    count(node, +1);
  }

  // coordinator_rounds.cpp
  void begin_gathering();
  void mark_ready(Node& node, msg::Ready ready);
  void consider_starting();
  bool charge_restart();
  void fill_slots();
  void note_first_commands();
  void clear_slots();
  void open_store();
  msg::OpenStore store_order() const;
  void start_round(const msg::StoreOpened& store);
  void tell_spare(const Node& node);
  std::vector<Note> attendance() const;
  void give_up_gathering();
  Slot* open_slot(const Node& node, int round);
  void halt(Stop stop);
  void tell_running_nodes(const Stop& stop);
  void finish_slot(Node& node, msg::Finish finish);
  void vacate(Slot& slot);
  bool could_recover() const;
  void consider_holding();
  void consider_round();
  void settle();
  void decide(Decide decision);
  void announce_decision();
  void share(const Node& node, msg::Share share);
  void consider_exchanges();
  void publish(const Publish& outcome);
  void let_nodes_give_way();
  void relay_stall(const msg::Stalled& stalled);
  void say_who_is_running();
  void save(bool round_over);

  Config config_;
  NodeId self_;
  NodeId job_;
  Instant now_;
  std::vector<Effect> effects_;
  Phase phase_ = Phase::gathering;
  bool under_way_ = false;  // some round of this job has started
  int round_ = 0;
  int restarts_ = 0;
  int save_serial_ = 0;

  std::unordered_map<NodeId, Node> nodes_;
  std::unordered_map<LinkId, Node*> links_;
  std::unordered_map<int, NodeId> rank_holders_;  // static rendezvous only
  /// Newcomers whose node rank is taken, held until its holder proves to be alive or is lost.
  std::map<LinkId, msg::Hello> contenders_;
  Tally tally_;
  uint64_t arrivals_ = 0;
  std::vector<Note> strangers_;
  std::vector<Note> recent_losses_;
  std::vector<std::string> gone_quiet_;  // not yet reported, like the next
  std::vector<std::string> answering_again_;
  Instant silences_reported_{};
  bool restart_charged_ = false;

  std::vector<Slot> slots_;
  std::vector<FactsGroup> facts_;
  size_t unfinished_ = 0;
  size_t silent_ = 0;
  std::optional<Stop> stop_;
  std::map<Subject, Exchange> exchanges_;
  bool stall_relayed_ = false;
  bool holding_ = false;
  bool ranks_stuck_ = false;
  Duration frozen_for_{};  // this process, long enough for the nodes to give it up
  Instant thawed_at_{};
  bool stranded_ = false;        // ranks of this round may be running out of our sight
  Instant idle_since_ = kNever;  // every node in sight has finished
  JobCommands commands_;
  std::vector<std::string> other_commands_;  // hosts, until it has been said
  msg::RoundOver decision_;
  std::optional<Message> final_message_;

  Instant next_heartbeat_ = kNever;
  Instant next_liveness_check_ = kNever;
  Instant next_remark_ = kNever;
  Instant gathering_since_ = kNever;
  Instant phase_deadline_ = kNever;
  Instant last_call_ = kNever;
  Instant grow_at_ = kNever;
  Instant spares_due_ = kNever;  // after a takeover, for the spares to find us
};

}  // namespace ddprun::rdzv
