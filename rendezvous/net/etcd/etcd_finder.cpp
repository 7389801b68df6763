// etcd holds these keys for a job:
//
//   coordinator  "ID PORT ADDRESS...", gone ten seconds after its owner last renewed it
//   term         "ID/SERIAL" of the last coordinator and its last write, which fences off both an
//                earlier coordinator and a late request of this one
//   record       a JobRecord
//   last         the same as `coordinator`, but it stays, so that a launcher can see if that one
//   died departed     "ID" of a node that exited in the middle of a round, with no coordinator to
//   tell
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "rendezvous/coordinator/succession.h"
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
constexpr Duration kRightOfWay = std::chrono::seconds(5);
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
  using Finder::Finder;

  void find(const Member::Dial& dial) override {
    if (config_.etcd.tls && tls_ != Tls::ready) return wait_for_tls();
    if (dial.predecessor_dead && dead_ == 0) dead_ = coordinator_id_;
    if (!dial.predecessor_dead) dead_ = 0;
    long_silence_ = dial.long_silence;
    look();
  }

  void cancel() override {
    dialer_.cancel();
    if (!leading_) etcd_.http().cancel();
  }

  void save(const Coordinator::Save& save) override {
    record_ = encode_record(save.record);
    serial_ = save.serial;
    unsaved_ = true;
    timer_ = call_after(loop_, {}, [this] { write(); });
  }

  void resign(const msg::Hello& self, const std::function<void()>& done) override {
    timer_.reset();
    listener_.close();
    on_resigned_ = done;
    if (std::exchange(leading_, false)) return etcd_.revoke(lease_, on_resigned_);
    if (!self.in_round) return done();
    etcd_.grant(kRecordLease, [this, id = std::to_string(self.id)](int64_t lease) {
      etcd_.write_if({}, {{key("departed"), id, lease}}, [this](bool) { on_resigned_(); });
    });
  }

 private:
  enum class Tls { unloaded, loading, ready };

  std::string key(const char* name) const {
    return config_.etcd.prefix + "/ddprun/" + config_.run_id + "/" + name;
  }

  std::string term(int serial) const { return fmt::format("{}/{:010}", self_.id, serial); }

  /// The member dials again until the files have been read, and meanwhile says what it waits for.
  void wait_for_tls() {
    if (std::exchange(tls_, Tls::loading) == Tls::unloaded) {
      etcd_.http().load_tls(config_.etcd, [this](const std::optional<Problem>& problem) {
        if (problem) return handlers_.on_give_up(*problem);
        tls_ = Tls::ready;
      });
    }
    handlers_.on_dialled(nullptr, {Topic::tls_files_unread});
  }

  void on_error(Outage outage) {
    if (on_resigned_) return on_resigned_();
    if (!leading_) return handlers_.on_dialled(nullptr, std::move(outage));
    timer_ = call_after(loop_, kRenewRetry, [this] { renew(); });
  }

  // Looking for the coordinator.

  void look() {
    listener_.close();
    const std::vector keys = {key("coordinator"), key("term"), key("record"), key("last"),
                              key("departed")};
    etcd_.read(keys, [this](EtcdClient::Entries seen) {
      const auto record = decode_record(seen[key("record")].value);
      if (record && record->ended() && record->job == self_.job) {
        return handlers_.on_ending(ending_for(*record, self_));
      }
      Advert advert = parse_advert(seen[key("coordinator")].value);
      if (advert.endpoints.empty() || advert.id == self_.id || advert.id == dead_) {
        return record ? consider_vacancy(seen, *record) : campaign(seen, std::nullopt);
      }
      vacant_since_ = kNever;
      std::ranges::reverse(advert.endpoints);
      connect(std::move(advert));
    });
  }

  void consider_vacancy(const EtcdClient::Entries& seen, const JobRecord& record) {
    const Advert last = parse_advert(seen.at(key("last")).value);
    const Vacancy vacancy{.record = record,
                          .last_coordinator = last.id,
                          .dead = found_dead_ == last.id ? found_dead_ : dead_,
                          .departed = parse_advert(seen.at(key("departed")).value).id,
                          .long_silence = long_silence_};
    if (!last.endpoints.empty() && !may_take_over(vacancy, self_)) return look_in_on(last);
    vacant_since_ = std::min(vacant_since_, clock_now());
    if (is_another_jobs(record, self_) && clock_now() < vacant_since_ + kRightOfWay) {
      return handlers_.on_dialled(nullptr, {Topic::job_just_left});
    }
    campaign(seen, takeover_of(vacancy, self_));
  }

  /// Joins a coordinator that has only lost etcd, or learns that it is dead. Only its first address
  /// counts: another, such as Docker's, may be this machine's too.
  void look_in_on(const Advert& last) {
    dialer_.connect(
        last.endpoints.front(), [this, id = last.id](ConnectionPtr connection, Outage outage) {
          if (connection) return hand_over(id, std::move(connection), std::move(outage));
          if (outage.topic != Topic::refused) {
            return handlers_.on_dialled(nullptr, {Topic::job_may_be_running, outage.host, key("")});
          }
          found_dead_ = id;
          look();
        });
  }

  void hand_over(NodeId coordinator, ConnectionPtr connection, Outage outage) {
    if (connection) {
      coordinator_ = connection->remote();
      coordinator_id_ = coordinator;
    }
    handlers_.on_dialled(std::move(connection), std::move(outage));
  }

  /// Tries the endpoints from the back.
  void connect(Advert advert) {
    const Endpoint endpoint = advert.endpoints.back();
    advert.endpoints.pop_back();
    dialer_.connect(endpoint,
                    [this, advert = std::move(advert)](ConnectionPtr connection, Outage outage) {
                      if (!connection && !advert.endpoints.empty()) return connect(advert);
                      hand_over(advert.id, std::move(connection), std::move(outage));
                    });
  }

  void campaign(const EtcdClient::Entries& seen,
                const std::optional<Coordinator::Takeover>& takeover) {
    if (const auto problem = listener_.open(0)) return handlers_.on_give_up(*problem);
    const auto hosts = addresses_to_advertise(config_, etcd_.own_address());
    advert_ = fmt::format("{} {} {}", self_.id, port(), fmt::join(hosts, " "));
    serial_ = 0;
    record_.clear();
    std::vector<EtcdClient::Condition> unchanged;
    for (const auto& [name, entry] : seen) unchanged.push_back({name, entry.revision});
    take_leases([this, unchanged, takeover] {
      etcd_.write_if(unchanged, our_keys(), [this, takeover](bool elected) {
        if (!elected) return look();
        leading_ = true;
        unsaved_ = false;
        coordinator_.reset();
        timer_ = call_after(loop_, kRenewEvery, [this] { renew(); });
        handlers_.on_hosting(takeover);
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
                                         {key("last"), advert_, record_lease_},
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
        {.key = key("term"), .value = fmt::format("{}/", self_.id), .above = true},
        {.key = key("term"), .value = term(serial_ + 1)}};
    const auto puts = unsaved_ ? our_keys() : std::vector<EtcdClient::Put>();
    etcd_.write_if(ours, puts, [this, serial = serial_](bool held) {
      if (held) return on_written(serial);
      // With no term at all, etcd has lost its data and nobody has replaced us.
      etcd_.write_if(
          {{.key = key("term"), .revision = 0}}, our_keys(),
          [this, serial](bool restored) { restored ? on_written(serial) : step_down(); });
    });
  }

  void on_written(int serial) {
    if (serial != serial_) return;  // the newer one is about to go
    timer_ = call_after(loop_, kRenewEvery, [this] { renew(); });
    if (std::exchange(unsaved_, false)) handlers_.on_saved(serial);
  }

  void step_down() {
    leading_ = false;
    timer_.reset();
    listener_.close();
    handlers_.on_deposed();
  }

  EtcdClient etcd_{loop_, config_, [this](Outage outage) { on_error(std::move(outage)); }};
  Tls tls_ = Tls::unloaded;
  NodeId coordinator_id_ = 0;
  NodeId dead_ = 0;
  NodeId found_dead_ = 0;  // a coordinator that we never had a link to
  bool long_silence_ = false;
  Instant vacant_since_ = kNever;

  bool leading_ = false;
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
