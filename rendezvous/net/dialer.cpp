#include "rendezvous/net/dialer.h"

#include <netinet/tcp.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "rendezvous/protocol/names.h"

namespace ddprun::rdzv {
namespace {

constexpr Duration kConnectLimit = std::chrono::seconds(4);    // three SYNs
constexpr int kSafeSegmentBytes = 1220;                        // fits IPv6's smallest MTU
constexpr Duration kLookupLifetime = std::chrono::seconds(1);  // spares the name server
// Short enough that the first remark can blame the name server, and that etcd's lease is renewed.
constexpr Duration kLookupPatience = std::chrono::seconds(3);

}  // namespace

void Dialer::cancel() {
  timer_.reset();
  on_resolved_ = nullptr;
  connecting_.reset();
}

void Dialer::resolve(const Endpoint& endpoint, OnResolved on_resolved) {
  cancel();
  asked_ = endpoint;
  on_resolved_ = std::move(on_resolved);
  Name& name = names_[endpoint.host];
  if (const auto address = parse_address(endpoint.host)) {
    name.addresses = {*address};
  } else if (endpoint.host == "localhost") {
    name.addresses = {*parse_address("127.0.0.1"), *parse_address("::1")};
  } else if (!name.lookup && clock_now() >= name.due) {
    look_up(endpoint.host, name);
  }
  answer_at(name.lookup ? name.due : clock_now());
}

void Dialer::look_up(const std::string& host, Name& name) try {
  name.due = clock_now() + kLookupPatience;
  name.lookup.emplace(loop_, [this, host, &name] {
    Loop unused;  // the real one may be gone before the answer comes
    ErrorCode error;
    const auto results = Tcp::resolver(unused).resolve(host, "", error);
    // The address that connects becomes MASTER_ADDR, which scripts put into "tcp://ADDR:PORT"
    // without the brackets that IPv6 would need.
    std::vector<Address> found;
    for (const Tcp family : {Tcp::v4(), Tcp::v6()}) {
      std::copy_if(results.begin(), results.end(), std::back_inserter(found),
                   [&](const Address& a) { return a.protocol() == family; });
    }
    return [this, host, &name, error, found] {
      name.lookup.reset();
      if (error != asio::error::host_not_found_try_again) name.addresses = found;
      name.error = error.message();
      name.due = clock_now() + kLookupLifetime;
      if (on_resolved_ && asked_.host == host) answer_at(clock_now());
    };
  });
} catch (const std::system_error& error) {
  name.error = error.what();
}

void Dialer::answer_at(Instant when) {
  timer_ = call_at(loop_, when, [this] {
    const Name& name = names_[asked_.host];
    std::vector<Address> addresses = name.addresses;
    for (Address& address : addresses) address.port(asked_.port);
    const Topic why = name.lookup ? Topic::name_server_silent : Topic::unresolvable;
    std::exchange(on_resolved_, nullptr)(std::move(addresses), {why, to_text(asked_), name.error});
  });
}

void Dialer::connect(const Endpoint& endpoint, OnConnected on_connected) {
  on_connected_ = std::move(on_connected);
  resolve(endpoint, [this](std::vector<Address> addresses, Outage outage) {
    outage_ = std::move(outage);
    untried_ = std::move(addresses);
    // An address that swallows packets would cost seconds on every request to etcd.
    const auto known = std::ranges::find(untried_, last_reached_);
    if (known != untried_.end()) std::rotate(untried_.begin(), known, known + 1);
    try_next_address();
  });
}

void Dialer::connect(const Address& address, OnConnected on_connected) {
  cancel();
  on_connected_ = std::move(on_connected);
  outage_ = {Topic::unreachable, to_text({host_of(address), address.port()})};
  untried_ = {address};
  try_next_address();
}

void Dialer::try_next_address() {
  if (untried_.empty()) return std::exchange(on_connected_, nullptr)(nullptr, outage_);
  connecting_ = std::make_shared<Tcp::socket>(loop_);
  ErrorCode ignored;  // connecting reports it
  connecting_->open(untried_.front().protocol(), ignored);
  // Or the source port would be barred to a listener for a minute after we close.
  connecting_->set_option(Tcp::socket::reuse_address(true), ignored);
  // Launchers must still reach each other where large packets vanish, so that they can say so.
  ::setsockopt(connecting_->native_handle(), IPPROTO_TCP, TCP_MAXSEG, &kSafeSegmentBytes,
               sizeof kSafeSegmentBytes);
  connecting_->async_connect(
      untried_.front(),
      while_alive(connecting_, std::bind_front(&Dialer::on_connect_result, this)));
  timer_ = call_after(loop_, kConnectLimit, [this] { on_connect_result(asio::error::timed_out); });
}

void Dialer::on_connect_result(ErrorCode error) {
  auto connection = error ? nullptr : std::make_shared<Connection>(std::move(*connecting_));
  cancel();
  // Dialling a closed port of this machine can pick that very port as the source.
  if (connection && connection->local() != connection->remote()) {
    last_reached_ = untried_.front();
    return std::exchange(on_connected_, nullptr)(std::move(connection), outage_);
  }
  // A refusal shows that the host is there, which says more than trouble with its other addresses.
  if (outage_.topic != Topic::refused) {
    const bool refused = connection || error == asio::error::connection_refused;
    outage_ = {refused ? Topic::refused : Topic::unreachable, outage_.host, error.message()};
  }
  connection.reset();
  untried_.erase(untried_.begin());
  try_next_address();
}

}  // namespace ddprun::rdzv
