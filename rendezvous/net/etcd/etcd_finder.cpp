// etcd holds three keys for a job:
//
//   coordinator  "ID PORT ADDRESS...", gone ten seconds after its owner last renewed it
//   term         "ID/SERIAL" of the last coordinator and its last write, which fences off both an
//                earlier coordinator and a late request of this one
//   record       a JobRecord
#include <algorithm>
#include <cerrno>
#include <sstream>
#include <utility>

#include "rendezvous/net/etcd/etcd_client.h"
#include "rendezvous/net/finder.h"
#include "rendezvous/protocol/names.h"
#include "rendezvous/protocol/wire.h"

namespace ddprun::rdzv {
namespace {

constexpr std::chrono::seconds kCoordinatorLease{10};
constexpr std::chrono::hours kRecordLease{24};
constexpr Duration kRenewEvery = std::chrono::seconds(2);
constexpr Duration kRenewRetry{250};
constexpr size_t kMostAdvertised = 8;

struct Advert {
  NodeId id = 0;
  std::vector<Endpoint> endpoints;
};

Advert parse_advert(const std::string& text) {
  Advert advert;
  uint16_t port = 0;
  std::istringstream words(text);
  words >> advert.id >> port;
  for (std::string host; advert.endpoints.size() < kMostAdvertised && words >> host;) {
    advert.endpoints.push_back({host, port});
  }
  return advert;
}

/// `towards_etcd` has shown that it carries traffic, unless etcd is on this machine.
std::vector<std::string> addresses_to_advertise(const Config& config,
                                                const std::string& towards_etcd) {
  if (!config.local_addr.empty()) return {config.local_addr};
  std::vector<std::string> hosts = interface_addresses();
  std::erase(hosts, towards_etcd);
  hosts.insert(hosts.begin(), towards_etcd);
  std::erase_if(hosts, [](const std::string& host) {
    return is_loopback(host) || host.starts_with("fe80:");
  });
  if (hosts.empty()) hosts.emplace_back("127.0.0.1");
  return hosts;
}

class EtcdFinder : public Finder {
 public:
  EtcdFinder(Loop& loop, const Config& config, Handlers handlers)
      : loop_(loop),
        config_(config),
        handlers_(std::move(handlers)),
        tls_(config.etcd.tls ? std::optional<TlsContext>(config.etcd) : std::nullopt),
        etcd_(loop, config, tls_ ? &*tls_ : nullptr,
              [this](Outage outage) { on_error(std::move(outage)); }),
        dialer_(loop),
        timer_(loop) {}

  void find(const Member::Dial& dial, const msg::Hello& self) override {
    if (tls_ && tls_->error()) {
      return handlers_.on_give_up({.id = "rendezvous-failed",
                                   .summary = *tls_->error(),
                                   .fixes = {"check the PEM files named in --rdzv-conf"}});
    }
    self_ = self;
    if (dial.same_coordinator && coordinator_) {
      // Without etcd, whose absence must not turn a brief break into a lost job.
      return dialer_.connect(*coordinator_, [this](ConnectionPtr connection, Outage outage) {
        if (!connection) return handlers_.on_outage(std::move(outage));
        handlers_.on_connected(std::move(connection), std::move(outage.target));
      });
    }
    if (dial.predecessor_dead && dead_ == 0) dead_ = coordinator_id_;
    if (!dial.predecessor_dead) dead_ = 0;
    look();
  }

  void cancel() override {
    dialer_.cancel();
    if (!leading_) etcd_.cancel();
  }

  std::optional<Problem> on_link_end(const Link::End& end, bool) override {
    if (end.why != Link::End::Why::mismatch || self_.job != 0) return std::nullopt;
    return end.problem;
  }

  uint16_t port() const override { return listener_ ? listener_->port() : 0; }

  void save(const Coordinator::Save& save) override {
    record_ = encode_record(save.record);
    serial_ = save.serial;
    unsaved_ = true;
    timer_.soon([this] { write(); });
  }

  void resign(const std::function<void()>& done) override {
    timer_.cancel();
    if (!std::exchange(leading_, false)) return done();
    listener_.reset();
    on_resigned_ = done;
    etcd_.revoke(lease_, on_resigned_);
  }

 private:
  using Test = EtcdClient::Condition::Test;

  std::string key(const char* name) const {
    return config_.etcd.prefix + "/ddprun/" + config_.run_id + "/" + name;
  }

  std::string term(int serial) const {
    const std::string number = std::to_string(serial);
    return std::to_string(self_.id) + "/" + std::string(10 - number.size(), '0') + number;
  }

  void on_error(Outage outage) {
    if (on_resigned_) return on_resigned_();
    if (leading_) return timer_.after(kRenewRetry, [this] { renew(); });
    handlers_.on_outage(std::move(outage));
  }

  // Looking for the coordinator.

  void look() {
    listener_.reset();
    etcd_.read({key("coordinator"), key("term"), key("record")}, [this](EtcdClient::Entries seen) {
      const auto record = decode_record(seen[key("record")].value);
      if (record && record->ended() && record->job == self_.job)
        return handlers_.on_verdict(record->decided);
      Advert advert = parse_advert(seen[key("coordinator")].value);
      if (advert.endpoints.empty() || advert.id == self_.id || advert.id == dead_) {
        return campaign(seen, record);
      }
      std::ranges::reverse(advert.endpoints);
      connect(std::move(advert));
    });
  }

  /// Tries the endpoints from the back.
  void connect(Advert advert) {
    const Endpoint endpoint = advert.endpoints.back();
    advert.endpoints.pop_back();
    dialer_.connect(endpoint, [this, advert = std::move(advert)](ConnectionPtr connection,
                                                                 Outage outage) {
      if (!connection)
        return advert.endpoints.empty() ? handlers_.on_outage(std::move(outage)) : connect(advert);
      coordinator_ = connection->remote();
      coordinator_id_ = advert.id;
      handlers_.on_connected(std::move(connection), std::move(outage.target));
    });
  }

  void campaign(const EtcdClient::Entries& seen, const std::optional<JobRecord>& record) {
    listener_ = Listener::open(loop_, "", 0, handlers_.visitors);
    if (!listener_) return handlers_.on_give_up(cannot_listen(0, errno));
    advert_ = std::to_string(self_.id) + " " + std::to_string(port());
    for (const auto& host : addresses_to_advertise(config_, etcd_.own_address()))
      advert_ += " " + host;
    serial_ = 0;
    record_.clear();
    std::vector<EtcdClient::Condition> unchanged;
    for (const auto& [name, entry] : seen)
      unchanged.push_back({name, Test::revision_is, {.revision = entry.revision}});
    take_leases([this, unchanged, record] {
      etcd_.write_if(unchanged, our_keys(), [this, record](bool elected) {
        if (!elected) return look();
        leading_ = true;
        unsaved_ = false;
        coordinator_.reset();
        timer_.after(kRenewEvery, [this] { renew(); });
        handlers_.on_hosting(record ? std::optional(Coordinator::Takeover{*record, dead_})
                                    : std::nullopt);
      });
    });
  }

  // Being the coordinator.

  void take_leases(const std::function<void()>& then) {
    etcd_.grant(kCoordinatorLease, [this, then](int64_t lease) {
      etcd_.grant(kRecordLease, [this, then, lease](int64_t record_lease) {
        lease_ = lease;
        record_lease_ = record_lease;
        unsaved_ = true;
        then();
      });
    });
  }

  std::vector<EtcdClient::Put> our_keys() const {
    std::vector<EtcdClient::Put> puts = {{key("coordinator"), advert_, lease_},
                                         {key("term"), term(serial_), record_lease_}};
    if (!record_.empty()) puts.push_back({key("record"), record_, record_lease_});
    return puts;
  }

  void renew() {
    etcd_.renew(lease_, [this](bool alive) {
      if (!alive) return take_leases([this] { write(); });
      etcd_.renew(record_lease_, [this](bool) { write(); });
    });
  }

  /// With nothing to save, this only checks that the term is still ours.
  void write() {
    const std::vector<EtcdClient::Condition> ours = {
        {key("term"), Test::value_above, {std::to_string(self_.id) + "/"}},
        {key("term"), Test::value_below, {term(serial_ + 1)}}};
    const auto puts = unsaved_ ? our_keys() : std::vector<EtcdClient::Put>();
    etcd_.write_if(ours, puts, [this, serial = serial_](bool held) {
      if (held) return on_written(serial);
      // With no term at all, etcd has lost its data and nobody has replaced us.
      etcd_.write_if({{key("term"), Test::revision_is}}, our_keys(), [this, serial](bool restored) {
        restored ? on_written(serial) : step_down();
      });
    });
  }

  void on_written(int serial) {
    if (serial != serial_) return;  // the newer one is about to go
    timer_.after(kRenewEvery, [this] { renew(); });
    if (std::exchange(unsaved_, false)) handlers_.on_saved(serial);
  }

  void step_down() {
    leading_ = false;
    timer_.cancel();
    listener_.reset();
    handlers_.on_deposed();
  }

  Loop& loop_;
  const Config& config_;
  Handlers handlers_;
  std::optional<TlsContext> tls_;
  EtcdClient etcd_;
  Dialer dialer_;
  Timer timer_;
  msg::Hello self_;

  std::optional<Address> coordinator_;
  NodeId coordinator_id_ = 0;
  NodeId dead_ = 0;

  bool leading_ = false;
  std::unique_ptr<Listener> listener_;
  std::string advert_;
  int64_t lease_ = 0;
  int64_t record_lease_ = 0;
  std::string record_;
  int serial_ = 0;
  bool unsaved_ = false;
  std::function<void()> on_resigned_;
};

}  // namespace

std::unique_ptr<Finder> make_etcd_finder(Loop& loop, const Config& config,
                                         Finder::Handlers handlers) {
  return std::make_unique<EtcdFinder>(loop, config, std::move(handlers));
}

}  // namespace ddprun::rdzv
