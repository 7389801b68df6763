#include <algorithm>
#include <system_error>
#include <utility>

#include "rendezvous/net/finder.h"
#include "rendezvous/protocol/names.h"

namespace ddprun::rdzv {
namespace {

constexpr Duration kProbeInterval = std::chrono::seconds(2);
constexpr Duration kBusyPortPatience = std::chrono::seconds(1);
constexpr Duration kBetweenAddressQuestions = std::chrono::seconds(30);
constexpr int kMostProbes = 30;

bool is_this_machine(const std::vector<Address>& addresses) {
  const std::vector<std::string> own = interface_addresses();
  return std::ranges::any_of(addresses, [&](const Address& address) {
    const std::string host = host_of(address);
    return is_loopback(host) || host == "0.0.0.0" || host == "::" ||
           std::ranges::find(own, host) != own.end();
  });
}

class EndpointFinder : public Finder {
 public:
  using Finder::Finder;

  void find(const Member::Dial&) override {
    if (config_.endpoints.empty()) return handlers_.on_hosting({});
    if (config_.backend == Backend::fixed) return config_.node_rank == 0 ? must_host() : connect();
    if (config_.is_host) return *config_.is_host ? must_host() : connect();
    if (host() == config_.host_name || is_loopback(host())) return try_to_host();
    dialer_.resolve(endpoint(), [this](const std::vector<Address>& addresses, Outage outage) {
      if (!addresses.empty()) return host_or_connect(addresses);
      // A pod's full name may enter DNS only after the pod has started.
      if (host().starts_with(config_.host_name + ".")) return try_to_host();
      handlers_.on_dialled(nullptr, std::move(outage));
    });
  }

  void cancel() override {
    dialer_.cancel();
    timer_.reset();
    probe_.reset();
  }

  std::optional<Problem> on_handshake_failed(const Link::End& end) override {
    if (config_.endpoints.size() > 1) {
      next_port();
      return std::nullopt;
    }
    if (end.why == Link::End::Why::torch_store)
      return Problem{{Topic::torchrun_peer, to_text(endpoint())}};
    const bool foreign =
        end.why == Link::End::Why::not_ddprun || end.why == Link::End::Why::other_step;
    return foreign ? busy_port_ : std::nullopt;
  }

 private:
  const std::string& host() const {
    return address_.empty() ? config_.endpoints[port_index_].host : address_;
  }
  Endpoint endpoint() const { return {host(), config_.endpoints[port_index_].port}; }

  /// Returns false once every port has had its turn.
  bool next_port() {
    port_index_ = (port_index_ + 1) % config_.endpoints.size();
    return port_index_ != 0;
  }

  std::optional<Problem> listen() {
    std::optional<Problem> problem;
    for (const Endpoint& candidate : config_.endpoints) {
      problem = listener_.open(candidate.port);
      if (!problem) break;
    }
    return problem;
  }

  void must_host() {
    const auto problem = listen();
    const bool may_have_twin =
        config_.backend == Backend::fixed && config_.max_nodes > 1 && config_.endpoints.size() == 1;
    if (!problem) {
      if (may_have_twin && !is_loopback(host()) && host() != config_.host_name) look_for_twin();
      return handlers_.on_hosting({});
    }
    const auto give_up = [this, problem] { handlers_.on_give_up(*problem); };
    if (problem->what.topic != Topic::port_in_use || !may_have_twin) return give_up();
    timer_ = call_after(loop_, kBusyPortPatience, give_up);
    probe({"127.0.0.1", endpoint().port}, [give_up](bool) { give_up(); });
  }

  void host_or_connect(const std::vector<Address>& addresses) {
    if (is_this_machine(addresses)) return try_to_host();
    if (!std::exchange(tried_elsewhere_, true)) return connect();
    // Behind a NAT our name may stand for an address that no interface has, and torchrun hosts
    // there. This comes last because a node's own name often does not resolve, and slowly.
    dialer_.resolve({config_.host_name, endpoint().port},
                    [this, addresses](const std::vector<Address>& own, const Outage&) {
                      std::ranges::find_first_of(addresses, own) != addresses.end() ? try_to_host()
                                                                                    : connect();
                    });
  }

  /// Several launchers on one machine may have the same command line; the first one hosts.
  void try_to_host() {
    const auto problem = listen();
    // A one-node job has no need of the port.
    if (!problem || config_.max_nodes == 1) return handlers_.on_hosting({});
    if (problem->what.topic != Topic::port_in_use) return handlers_.on_give_up(*problem);
    busy_port_ = problem;
    connect();
  }

  void connect() {
    dialer_.connect(endpoint(), [this](ConnectionPtr connection, Outage outage) {
      const bool refused = !connection && outage.topic == Topic::refused;
      if (refused && next_port()) return connect();
      if (refused) outage.host = to_text(endpoint());
      if (connection) coordinator_ = connection->remote();
      const bool nameless =
          outage.topic == Topic::unresolvable || outage.topic == Topic::name_server_silent;
      if (!connection && nameless) ask_for_address();
      handlers_.on_dialled(std::move(connection), std::move(outage));
    });
  }

  /// The answer serves a later dial.
  void ask_for_address() try {
    if (!handlers_.address_of || asking_ || clock_now() < next_question_) return;
    next_question_ = clock_now() + kBetweenAddressQuestions;
    asking_.emplace(loop_, [this, ask = handlers_.address_of, name = config_.endpoints[0].host] {
      return [this, address = ask(name)] {
        asking_.reset();
        address_ = address;
      };
    });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // No thread now; the question is put again later.
  }

  /// Two nodes that both think they are node 0 would otherwise wait for each other in silence.
  /// Being at another address is no proof, as the endpoint may be forwarded to us.
  void look_for_twin() {
    probe(endpoint(), [this](bool answered) {
      if (!answered && ++probes_ < kMostProbes)
        timer_ = call_after(loop_, kProbeInterval, [this] { look_for_twin(); });
    });
  }

  /// `otherwise` is called unless a coordinator there objects to a second node 0.
  void probe(const Endpoint& target, const std::function<void(bool answered)>& otherwise) {
    dialer_.connect(target, [this, otherwise](ConnectionPtr connection, const Outage&) {
      if (!connection) return otherwise(false);
      self_.probe = true;
      probe_ = std::make_shared<Link>(
          loop_, std::move(connection), Link::Side::member, config_,
          Link::Handlers{.on_open = [this] { probe_->send(self_); },
                         .on_message =
                             [this](Message message) {
                               auto* abort = std::get_if<msg::Abort>(&message);
                               if (abort != nullptr)
                                 handlers_.on_give_up(std::move(abort->problem));
                             },
                         .on_end = [otherwise](const Link::End&) { otherwise(true); }});
    });
  }

  size_t port_index_ = 0;
  std::string address_;  // stands in for the endpoint's name
  std::optional<BlockingCall> asking_;
  Instant next_question_{};
  std::optional<Problem> busy_port_;  // of this machine, which is at the endpoint
  bool tried_elsewhere_ = false;
  std::shared_ptr<Link> probe_;
  int probes_ = 0;
};

}  // namespace

std::unique_ptr<Finder> make_endpoint_finder(Loop& loop, const Config& config,
                                             Finder::Handlers handlers) {
  return std::make_unique<EndpointFinder>(loop, config, std::move(handlers));
}

}  // namespace ddprun::rdzv
