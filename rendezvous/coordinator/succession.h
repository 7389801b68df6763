// What a launcher does when etcd names no coordinator. An expired lease shows only that the last
// one cannot reach etcd; its ranks may well be running.
#pragma once

#include <optional>

#include "rendezvous/coordinator/coordinator.h"

namespace ddprun::rdzv {

/// What a launcher knows about the job that etcd has a record of.
struct Vacancy {
  JobRecord record;
  NodeId last_coordinator = 0;
  NodeId dead = 0;            // a launcher whose port refused a connection
  NodeId departed = 0;        // one that told etcd that it had stopped its ranks and exited
  bool long_silence = false;  // this launcher has heard from no coordinator for the silence limit
};

/// False while the recorded round may still be running on all of its nodes.
bool may_take_over(const Vacancy& vacancy, const msg::Hello& self);

/// The record is of a job that is not over, and that `self` is no part of.
bool is_another_jobs(const JobRecord& record, const msg::Hello& self);

Coordinator::Takeover takeover_of(const Vacancy& vacancy, const msg::Hello& self);

/// What a launcher is told that was out of touch when its job ended.
Message ending_for(const JobRecord& record, const msg::Hello& self);

}  // namespace ddprun::rdzv
