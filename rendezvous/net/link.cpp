#include "rendezvous/net/link.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <random>
#include <utility>

#include "rendezvous/protocol/names.h"
#include "rendezvous/protocol/wire.h"

namespace ddprun::rdzv {
namespace {

constexpr std::string_view kCoordinatorAnswer = "ddpr";
constexpr size_t kStepTagBytes = 8;
constexpr size_t kNonceBytes = 16;
constexpr size_t kCardBytes = 2 + kStepTagBytes + kNonceBytes;
constexpr size_t kProofBytes = 32;

constexpr size_t kMostFirstFrameBytes = 128 << 10;
constexpr size_t kMostMemberFrameBytes = 2 << 20;
constexpr size_t kMostCoordinatorFrameBytes = 64 << 20;  // the addresses of every node
constexpr size_t kMostUnsentBytes = 128 << 20;

constexpr Duration kHandshakeLimit = std::chrono::seconds(10);
constexpr Duration kHandshakeLimitAmongPorts = std::chrono::seconds(3);
constexpr Duration kPartingLimit = std::chrono::seconds(1);

std::string random_nonce() {
  std::random_device source;
  std::string nonce(kNonceBytes, '\0');
  for (char& byte : nonce) byte = static_cast<char>(source());
  return nonce;
}

/// Set only where the port was derived from the step, and so may be another step's.
std::string step_tag(const Config& config) {
  const bool derived = config.backend != Backend::etcd && config.endpoints.size() > 1;
  return little_endian(derived ? stable_hash(config.scheduler_step) : 0, kStepTagBytes);
}

}  // namespace

Link::Link(Loop& loop, ConnectionPtr connection, Side side, const Config& config, Handlers handlers)
    : loop_(loop),
      connection_(std::move(connection)),
      side_(side),
      config_(config),
      handlers_(std::move(handlers)),
      own_nonce_(config.token.empty() ? std::string(kNonceBytes, '\0') : random_nonce()) {
  connection_->read(
      {.on_data = [this](std::string_view bytes) { return on_data(bytes); },
       .on_closed =
           [this] { end({connection_->timed_out() ? End::Why::no_answer : End::Why::closed}); }});
  const bool among_ports = side == Side::member && config.endpoints.size() > 1;
  deadline_ = call_after(loop_, among_ports ? kHandshakeLimitAmongPorts : kHandshakeLimit,
                         [this] { end({End::Why::no_answer}); });
  if (side == Side::member) connection_->send(std::string(kLauncherKnock) + card());
}

std::string Link::card() const {
  const char has_token = config_.token.empty() ? 0 : 1;
  return std::string{static_cast<char>(kProtocolVersion), has_token} + step_tag(config_) +
         own_nonce_;
}

/// The side is part of it, so that neither can hand the other's proof back.
std::string Link::proof(Side prover) const {
  const std::string nonces =
      side_ == Side::member ? own_nonce_ + peer_nonce_ : peer_nonce_ + own_nonce_;
  const std::string text =
      (prover == Side::member ? "ddprun member" : "ddprun coordinator") + nonces;
  // Reading OpenSSL's configuration file could block the loop, and a digest needs none of it.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
  unsigned char digest[EVP_MAX_MD_SIZE];
  if (HMAC(EVP_sha256(), config_.token.data(), static_cast<int>(config_.token.size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest,
           nullptr) == nullptr) {
    return random_nonce() + random_nonce();  // matches nothing
  }
  return {reinterpret_cast<const char*>(digest), kProofBytes};
}

size_t Link::on_data(std::string_view bytes) {
  const auto self = shared_from_this();
  if (state_ == State::card) return read_card(bytes);
  return state_ == State::proof ? read_proof(bytes) : read_frame(bytes);
}

size_t Link::read_card(std::string_view bytes) {
  const std::string_view opening = side_ == Side::member ? kCoordinatorAnswer : kLauncherKnock;
  if (bytes.size() < opening.size()) return 0;
  if (!bytes.starts_with(opening)) {
    const bool echo = bytes == kLauncherKnock.substr(kLauncherKnock.size() - 4);
    return end({echo ? End::Why::torch_store : End::Why::not_ddprun});
  }
  if (bytes.size() < opening.size() + kCardBytes) return 0;
  const std::string_view theirs = bytes.substr(opening.size(), kCardBytes);
  if (side_ == Side::coordinator) connection_->send(std::string(kCoordinatorAnswer) + card());

  if (theirs.substr(2, kStepTagBytes) != step_tag(config_)) return end({End::Why::other_step});
  if (const auto version = static_cast<uint8_t>(theirs[0]); version != kProtocolVersion) {
    return end_in_mismatch({.topic = Topic::version_differs,
                            .theirs = std::to_string(version),
                            .ours = std::to_string(kProtocolVersion)});
  }
  if ((theirs[1] != 0) == config_.token.empty()) {
    return end_in_mismatch(
        {config_.token.empty() ? Topic::token_only_there : Topic::token_only_here});
  }
  peer_nonce_ = theirs.substr(2 + kStepTagBytes);
  state_ = State::proof;
  if (config_.token.empty()) {
    open();
  } else if (side_ == Side::member) {
    connection_->send(proof(Side::member));
  }
  return opening.size() + kCardBytes;
}

size_t Link::read_proof(std::string_view bytes) {
  if (bytes.size() < kProofBytes) return 0;
  const std::string expected = proof(side_ == Side::member ? Side::coordinator : Side::member);
  const bool valid = CRYPTO_memcmp(bytes.data(), expected.data(), kProofBytes) == 0;
  if (side_ == Side::coordinator) {
    connection_->send(valid ? proof(Side::coordinator) : std::string(kProofBytes, '\0'));
  }
  if (!valid) return end_in_mismatch({Topic::token_differs});
  open();
  return kProofBytes;
}

void Link::open() {
  // The coordinator's deadline runs on until the member has said hello.
  state_ = side_ == Side::member ? State::frames : State::first_frame;
  if (side_ == Side::member) deadline_.reset();
  if (handlers_.on_open) handlers_.on_open();
}

size_t Link::read_frame(std::string_view bytes) {
  if (bytes.size() < kFrameHeaderBytes) return 0;
  const size_t size = frame_body_size(bytes);
  size_t limit = side_ == Side::member ? kMostCoordinatorFrameBytes : kMostMemberFrameBytes;
  if (state_ == State::first_frame) limit = kMostFirstFrameBytes;
  if (size > limit) return end({End::Why::not_ddprun});
  if (bytes.size() < kFrameHeaderBytes + size) return 0;
  auto message = decode_frame_body(bytes.substr(kFrameHeaderBytes, size));
  const bool first = std::exchange(state_, State::frames) == State::first_frame;
  if (!message || first != std::holds_alternative<msg::Hello>(*message)) {
    return end({End::Why::not_ddprun});
  }
  if (first) deadline_.reset();
  handlers_.on_message(std::move(*message));
  return kFrameHeaderBytes + size;
}

void Link::send(std::shared_ptr<const std::string> frame) {
  if (!connection_) return;
  if (connection_->unsent_bytes() <= kMostUnsentBytes) return connection_->send(std::move(frame));
  deadline_ = call_after(loop_, {}, [this] { end({End::Why::no_answer}); });
}

void Link::send(const Message& message) {
  send(std::make_shared<const std::string>(encode_frame(message)));
}

ConnectionPtr Link::release() {
  deadline_.reset();
  return std::move(connection_);
}

size_t Link::end_in_mismatch(Note note) {
  const Topic other_end = side_ == Side::member ? Topic::coordinator_at : Topic::launcher_at;
  note.parts = {{other_end, host_of(connection_->remote())}};
  note.peer = config_.host_name;
  return end({End::Why::mismatch, std::move(note)});
}

size_t Link::end(const End& end) {
  const auto self = shared_from_this();
  release();
  handlers_.on_end(end);
  return 0;
}

void Farewells::add(const ConnectionPtr& connection) {
  if (!connection) return;
  const auto done = [this, key = connection.get()] {
    open_.erase(key);
    if (open_.empty()) on_empty_();
  };
  connection->read(
      {.on_data = [](std::string_view bytes) { return bytes.size(); }, .on_closed = done});
  connection->finish_sending();
  open_[connection.get()] = {connection, call_after(loop_, kPartingLimit, done)};
}

}  // namespace ddprun::rdzv
