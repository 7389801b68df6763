// `ddprun doctor` on several nodes. They meet as a job's launchers do, and start no ranks.
#pragma once

#include <boost/describe/class.hpp>

#include "launcher/preflight/facts/host_facts.h"
#include "rendezvous/protocol/config.h"

namespace ddprun {

/// A node's line of the table. What is unknown is empty.
struct NodeRow {
  std::string host, torch, driver, nccl, gpus, infiniband, locked_memory;
  std::string gloo_address, nccl_address;
  std::string paths;  // to the peers that it tried
  std::string all_reduce;
};
BOOST_DESCRIBE_STRUCT(NodeRow, (),
                      (host, torch, driver, nccl, gpus, infiniband, locked_memory, gloo_address,
                       nccl_address, paths, all_reduce))

struct NodesExamined {
  std::vector<NodeRow> rows;          // by node rank; under srun, only for node 0
  std::vector<Finding> findings;      // of all nodes
  bool is_printed_elsewhere = false;  // by node 0, to the same console
};
BOOST_DESCRIBE_STRUCT(NodesExamined, (), (rows, findings, is_printed_elsewhere))

/// `own` are this node's findings. Trouble in meeting the others is one more finding.
NodesExamined examine_nodes(rdzv::Config config, const preflight::HostFacts& host,
                            const JobShape& job, std::vector<Finding> own);

/// Without the columns that no node has a value for.
std::string nodes_as_table(const std::vector<NodeRow>& rows);

}  // namespace ddprun
