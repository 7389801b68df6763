#include "supervisor/diagnosis/catalogue/catalogue.h"

namespace ddprun {

CauseGroup peer_causes() {
  using enum ClueKind;
  using namespace cause_id;
  std::vector<Cause> causes = {
      {.id = kCollectiveTimeout,
       .headline = "timed out waiting in a collective",
       .explanation = "Some ranks waited for another until their timeout ran out. Those that "
                      "complain are the victims; the one to look at is silent or behind. A timeout "
                      "in the very first collective suggests broken peer-to-peer transfers.",
       .alternative =
           "the late rank may be slow, stuck or in another collective, or the link between "
           "ranks may be broken",
       .patterns = {{"Watchdog caught collective operation timeout", timed_out},
                    {"milliseconds before timing out", timed_out},
                    {"Timed out waiting #ms for", timed_out},
                    {"Application timeout caused pair closure", timed_out},
                    {"got error: Socket Timeout", timed_out},
                    {"got error: wait timeout after", timed_out},
                    {"waitForInput: socket * timed out after", timed_out},
                    {"failed to pass monitoredBarrier", timed_out},
                    {"timed out in monitoredBarrier after", timed_out},
                    {"Timeout at NCCL work", timed_out},
                    {"watchdog got stuck for # seconds", timed_out},
                    {"Heartbeat monitor timed out", timed_out},
                    {"Observed flight recorder dump signal from another rank", lost_peer},
                    {"Received a dump signal due to a collective timeout", lost_peer},
                    {"Tried to allocate more than 1EB memory", wrapper},
                    {"Some NCCL operations have failed or timed out", faint},
                    {"WorkNCCL.cpp:#] * Operation timed out after # ms", timed_out},
                    {"timeout watchdog detected operation timeout", timed_out},
                    {"Work * timed out in blocking wait", timed_out}},
       .raised_as = {"TimeoutError"},
       .fixes = {{"move long work that one rank does alone out of the job; a longer timeout helps "
                  "only a rank that is slow"},
                 {"if it was the first collective, try NCCL_P2P_DISABLE=1 and run `ddprun doctor "
                  "--nccl`"}},
       .is_about_victims = true},

      {.id = kCollectiveMismatch,
       .headline = "did not run the same collective as the other ranks",
       .explanation =
           "Every rank must call the same collectives in the same order with matching shapes. A "
           "branch that only some ranks take, or models that differ, breaks that.",
       .alternative = "ranks in different process groups may rightly differ; "
                      "TORCH_DISTRIBUTED_DEBUG=DETAIL checks every call",
       .patterns = {{"Detected mismatch between collectives on ranks"},
                    {"DDP expects same model across all ranks",
                     suggestive,
                     {"inconsistent 0 params"}},
                    {"has inconsistent 0 params", wrapper},
                    {"Cannot apply desired operation due to shape mismatches"},
                    {"appears not to match sizes of the same param"},
                    {"appears not to match strides of the same param"},
                    {"op.preamble.length <= op.nbytes", fatal},
                    {"Mismatched collective detected"},
                    {"Collective mismatch detected"},
                    {"Message truncated : received # bytes instead of"},
                    {"disagreement between rank0 and rank"},
                    {"Forward order differs across ranks"}},
       .printed_by = {"params[", "ProcessGroupWrapper"},
       .fixes = {{"make every rank take the same branches with the same shapes; "
                  "TORCH_DISTRIBUTED_DEBUG=DETAIL names the call"}},
       .fault = Fault::program},

      {.id = "ddp-unused-parameters",
       .headline = "left parameters without a gradient, which DDP does not allow",
       .explanation = "DistributedDataParallel waits for a gradient of every parameter, and some "
                      "took no part in the loss.",
       .alternative = "a backward pass that was skipped on one rank gives the same error",
       .patterns = {{"Expected to have finished reduction in the prior iteration"},
                    {"Parameter indices which did not receive grad"},
                    {"has parameters that were not used in producing the loss"},
                    {"Parameters which did not receive grad"}},
       .fixes = {{"freeze or remove those parameters, or pass find_unused_parameters=True; "
                  "TORCH_DISTRIBUTED_DEBUG=DETAIL names them"}},
       .fault = Fault::program},

      {.id = "ddp-ready-twice",
       .headline = "gave a parameter two gradients in one step, which DDP does not allow",
       .explanation =
           "DistributedDataParallel saw the same parameter become ready twice. It is used under "
           "reentrant activation checkpointing, outside forward, or in two backward passes.",
       .alternative = "the script may have caught this error and failed for another reason",
       .patterns = {{"Expected to mark a variable ready only once"}},
       .fixes = {{"pass use_reentrant=False to checkpointing, or static_graph=True to DDP; "
                  "TORCH_DISTRIBUTED_DEBUG=DETAIL names the parameter"}},
       .fault = Fault::program},

      {.id = kEarlyExit,
       .headline = "exited with code 0 while other ranks still needed it",
       .explanation = "A rank finished or left while the others were in a collective with it. Only "
                      "a live run shows this, since launchers do not log a clean exit.",
       .alternative =
           "that rank may have finished rightly while another ran an extra step or lost its "
           "connection",
       .fixes = {{"give every rank the same number of steps, and look for a return, break or "
                  "sys.exit that only some ranks reach"}}},

      {.id = kHang,
       .headline = "made no progress",
       .explanation =
           "No rank printed anything, or anything that matches --progress-pattern, for as long as "
           "--hang-timeout allows. The report groups the ranks by stack and names those that the "
           "rest wait for. If all stand in the same place, none is blamed.",
       .alternative = "the job may only have been slow and silent",
       .fixes =
           {{"look at what that code waits for; if it is only slow, raise --hang-timeout"},
            {"if all ranks wait in one collective, test the links with `ddprun doctor --nccl`"}},
       .whole_job = true},

      {.id = kPeerLost,
       .headline = "lost the connection to another rank",
       .explanation = "These are a victim's words. The rank or node that went away has the real "
                      "cause, and nothing from it was seen.",
       .alternative =
           "the peer may have crashed, been killed or left early, or the network may have failed",
       .patterns = {{"Connection closed by peer", lost_peer},
                    {"Connection closed by remote peer", lost_peer},
                    {"Read error * Connection reset by peer", lost_peer},
                    {"gloo/transport * Connection reset by peer", lost_peer},
                    {"gloo/transport * Broken pipe", lost_peer},
                    {"gloo/transport * Socket closed", lost_peer},
                    {"gloo/transport * Socket unexpectedly closed", lost_peer},
                    {"RuntimeError: Connection reset by peer", lost_peer},
                    {"RuntimeError: Broken pipe", lost_peer},
                    {"DistNetworkError: Connection reset by peer", lost_peer},
                    {"DistNetworkError: Broken pipe", lost_peer},
                    {"got error: Connection reset by peer", lost_peer},
                    {"got error: Broken pipe", lost_peer},
                    {"Call to recv from * Connection reset by peer", lost_peer},
                    {"Call to recv from * Broken pipe", lost_peer},
                    {"Failed to recv, got 0 bytes", lost_peer},
                    {"Connection was likely closed", lost_peer},
                    {"possible application crash on rank 0",
                     lost_peer,
                     {"Socket Timeout", "wait timeout"}},
                    {"failed to send a keep-alive heartbeat", lost_peer},
                    {"failed to shutdown the rendezvous", lost_peer},
                    {"TCPStore server has shut down too early", lost_peer},
                    {"RendezvousClosedError", lost_peer},
                    {"Horovod has been shut down", lost_peer},
                    {"peer process has unexpectedly disconnected", lost_peer},
                    {"Socket recv failed while polling", lost_peer},
                    {"remote process exited or there was a network error", lost_peer},
                    {"ncclRemoteError", lost_peer},
                    {"NCCL communicator was aborted on rank", lost_peer, {"timeout"}}},
       .printed_by = {"store->", "rendezvous", "Horovod"},
       .fixes =
           {{"read the log of the rank or node that went away; `ddprun explain` takes the logs "
             "of all nodes at once"}},
       .is_about_victims = true},

      {.id = kNcclNetwork,
       .headline = "could not reach another rank over the network",
       .explanation =
           "NCCL or Gloo chose an interface that the other nodes cannot reach, such as a "
           "bridge or a link-local address, or the InfiniBand fabric failed.",
       .alternative =
           "a peer that had already died gives the same errors, and NCCL's system error may "
           "also be a full /dev/shm; rerun with NCCL_DEBUG=WARN",
       .patterns = {{"socketStartConnect: Connect to", transport},
                    {"socketStartConnect: exceeded", transport},
                    {"socketPollConnect:", transport},
                    {"socketFinalizeAccept: wrong type", transport},
                    {"Call to connect failed", transport},
                    {"Call to connect returned * retrying", transport},
                    {"Net : Connect to * failed", transport},
                    {"Call to recv from * Connection refused", transport},
                    {"Call to recv from * Connection timed out", transport},
                    {"Call to recv from * No route to host", transport},
                    {"Got completion from peer", transport},
                    {"Got completion with error", transport},
                    {"NET/OFI Request * completed with error", transport},
                    {"connectFullMesh failed", transport},
                    {"ss1.ss_family == ss2.ss_family"},
                    {"Unable to find interface for:"},
                    {"gloo/transport * connect [", transport},
                    {"no socket interface found"},
                    {"NET/Socket : no interface found"},
                    {"Unable to find address for:"},
                    {"Could not find NET with id", suggestive},
                    {"Call to ibv_modify_qp failed", suggestive},
                    {"Call to ibv_reg_mr", suggestive},
                    {"Call to ibv_create_", suggestive},
                    {"ncclSystemError", wrapper},
                    {"Proxy Call to rank # failed", wrapper},
                    {"NCCL error * unhandled system error", wrapper},
                    {"Failed to initialize any NET plugin"},
                    {"Error: network * not found", suggestive}},
       .fixes = {{"set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to an interface that every node "
                  "can reach"},
                 {"on InfiniBand or RoCE, check `ibstat` and `ulimit -l`, and try "
                  "NCCL_IB_GID_INDEX=3 or NCCL_IB_DISABLE=1"}},
       .details =
           {{.name = "net-plugin",
             .when = {"NET plugin", "Error: network ", "NET/OFI"},
             .headline = "failed in NCCL's network plug-in",
             .fixes =
                 {{"check NCCL_NET, NCCL_NET_PLUGIN and that the plug-in (aws-ofi-nccl on EFA or "
                   "Slingshot) fits this NCCL; NCCL_NET=Socket goes on without it, slowly"}}}},
       .is_about_victims = true},

      {.id = kNcclError,
       .headline = "got an error from NCCL",
       .explanation = "NCCL failed for a reason that fits no other cause. The report quotes that "
                      "reason, which follows `Last error:`.",
       .alternative = "NCCL's last error may be older than the failure",
       .patterns = {{"No algorithm/protocol available for function"},
                    {"Unrecognized element token * when parsing"},
                    {"Error while attaching to shared memory segment",
                     transport,
                     {"No space left"}},
                    {"ncclInternalError", wrapper}},
       .fixes = {{"rerun with NCCL_DEBUG=WARN, and read the first warning of any rank"}},
       .details =
           {{.name = "algorithm",
             .when = {"algorithm/protocol", "element token"},
             .headline = "has NCCL settings that leave it no algorithm",
             .fixes = {{"unset NCCL_ALGO and NCCL_PROTO, which a site's modules may also set"}}},
            {.name = "shm-segment",
             .when = {"attaching to shared memory"},
             .headline = "could not open another rank's NCCL segment",
             .fixes = {{"the segment is absent, not too large: let the ranks of one machine share "
                        "one /dev/shm, or set NCCL_CUMEM_HOST_ENABLE=0"}}}}},

      {.id = kStoreLimit,
       .headline = "sent the store more than it takes",
       .explanation = "The launcher's store disconnects a client that exceeds its limit on a key, "
                      "a request or its total size. The rank sees only a lost connection.",
       .alternative = "the client that was disconnected may not have been this rank",
       .fixes = {{"send large data through a collective or a file, or set "
                  "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 to use PyTorch's own store"}},
       .leads_to = {kPeerLost}},

      {.id = kNodeLost,
       .headline = "lost a node",
       .explanation = "A node's launcher closed its connection or stopped answering. The machine "
                      "failed, its launcher was killed, or the network between the nodes broke.",
       .alternative = "that node's own log says more",
       .patterns = {{"DUE TO NODE FAILURE", scheduler},
                    {"srun: error: Node failure on", scheduler}},
       .printed_by = {"slurmstepd", "srun: "},
       .fixes =
           {{"read that node's log and kernel log; --max-restarts with --nnodes MIN:MAX lets a "
             "job go on without it"}},
       .whole_job = true}};
  return {"Ranks talking to each other", std::move(causes)};
}

}  // namespace ddprun
