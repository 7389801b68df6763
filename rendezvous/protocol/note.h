// What the rendezvous has to report, as data. The launcher holds the sentence for each topic.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "rendezvous/protocol/config.h"

namespace ddprun::rdzv {

// clang-format off
enum class Topic : uint8_t {
  launcher_text,  // a launcher's own words, in `detail`
  // Why a member has no connection to its coordinator.
  closed, deposed, refused, refused_by_node_0, unreachable, unresolvable, name_server_silent,
  no_answer, accepts_but_silent, port_is_foreign, etcd_unusable, job_may_be_running, job_just_left,
  // Why etcd cannot be used.
  no_v3_gateway, http_error, http_timeout, not_http, plain_http_closed, tls_closed, tls_error,
  tls_unverified, tls_files_unread,
  // Who has come.
  joined, joined_enough, not_ready, missing, round_unsaved, store_unopened,
  // How a node was lost.
  exited, told_to_stop, replaced, disconnected, silent, no_word, unreported, out_of_touch,
  was_frozen, hears_nobody,
  // What a client of the store did wrong.
  unknown_operation, too_many_keys, key_too_long, value_too_long, store_full, not_a_number,
  // Whom the store turned away.
  store_refused_machine, store_refused_user, store_refused_unknown,
  // Remarks.
  waiting_for_nodes, waiting_for_coordinator, waiting_for_ranks, waiting_for_holder,
  spare_job_full, spare_job_finishing, growing, left_out, turned_away, was_turned_away,
  nodes_quiet, nodes_answering, coordinator_quiet, coordinator_answering, seeking_coordinator,
  new_coordinator, coordinator_was_gone, given_up, many_waiting, accept_delayed,
  out_of_descriptors, store_refused, store_disconnected, nodes_held, coordinator_held,
  commands_differ,
  // Problems, each with a cause id.
  gathering_timeout, coordinator_timeout, node_lost, coordinator_lost, too_few_nodes,
  port_in_use, cannot_listen, cannot_listen_at_all, bad_tls_file, flag_differs,
  node_rank_outside, node_rank_taken, torchrun_peer, version_differs, token_only_there,
  token_only_here, token_differs, another_job, another_step, command_never_ran,
  // The two ends of a link.
  coordinator_at, launcher_at,
};
// clang-format on
inline constexpr Topic kLastTopic = Topic::launcher_at;

/// One thing that happened. A topic sets only the fields that it needs.
struct Note {
  Topic topic = Topic::launcher_text;
  std::string host;    // the node or address that it is about
  std::string detail;  // what the system said, or the name of a flag or file
  std::string peer;    // another node
  std::string theirs;  // a value on `host`
  std::string ours;    // and on `peer`
  int64_t count = 0;
  int nodes = 0;
  uint16_t port = 0;
  Duration span{};
  Duration limit{};
  std::vector<std::string> hosts;  // the first few of `count`
  std::vector<int> node_ranks;
  std::vector<Note> parts;  // its reasons or particulars

  bool operator==(const Note&) const = default;
};

/// Why a member has no connection. `host` is what it dialled, as HOST:PORT.
using Outage = Note;

/// Trouble that the rendezvous itself saw.
struct Problem {
  Note what;
  std::vector<Note> evidence;
};

inline Note coordinator_lost(const std::string& host, const Note& how) {
  return {.topic = Topic::coordinator_lost, .host = host, .parts = {how}};
}

inline void add_waiting_hint(const Config& config, std::vector<Note>& notes) {
  if (!config.waiting_hint.empty()) notes.push_back({.detail = config.waiting_hint});
}

}  // namespace ddprun::rdzv
