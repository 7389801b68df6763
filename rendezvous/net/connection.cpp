#include "rendezvous/net/connection.h"

#include <fcntl.h>
#include <sched.h>

#include <array>
#include <chrono>
#include <utility>

namespace ddprun::rdzv {
namespace {

constexpr size_t kCongestedBytes = 1 << 20;
constexpr size_t kWorthSharingBytes = 4096;
constexpr int kReadsPerTurn = 16;  // then other connections get theirs

constexpr std::chrono::microseconds kReadLinger{150};

// One thread runs the loop, so all connections can share these.
size_t open_connections = 0;
std::array<char, 128 << 10> read_buffer;
int last_socket_read = -1;
std::chrono::steady_clock::time_point last_read_at;

/// Waking from sleep costs more than serving a request. So while one peer alone keeps sending,
/// as a rank does that fetches every other rank's key, look for its next bytes a moment longer.
size_t receive_bytes(Tcp::socket& socket, bool linger, ErrorCode& error) {
  while (true) {
    const size_t count = socket.read_some(asio::buffer(read_buffer), error);
    if (error != asio::error::would_block || !linger) return count;
    linger = std::chrono::steady_clock::now() - last_read_at < kReadLinger;
    ::sched_yield();
  }
}

/// Whether this read closely follows one from the same socket.
bool note_read(int socket) {
  const auto now = std::chrono::steady_clock::now();
  const bool same_socket = std::exchange(last_socket_read, socket) == socket;
  return now - std::exchange(last_read_at, now) < 2 * kReadLinger && same_socket;
}

}  // namespace

Connection::Connection(Tcp::socket socket) : socket_(std::move(socket)) {
  ErrorCode ignored;  // the first read finds a broken connection
  local_ = socket_.local_endpoint(ignored);
  remote_ = socket_.remote_endpoint(ignored);
  socket_.set_option(Tcp::no_delay(true), ignored);
  socket_.non_blocking(true, ignored);
  ::fcntl(socket_.native_handle(), F_SETFD, FD_CLOEXEC);
  ++open_connections;
}

Connection::~Connection() {
  // The peer sees the end even while a forked child holds a copy of the socket.
  ::shutdown(socket_.native_handle(), SHUT_WR);
  --open_connections;
}

size_t Connection::count() { return open_connections; }

bool Connection::congested() const { return unsent_bytes_ > kCongestedBytes; }

bool Connection::is_reset() const {
  ErrorCode error;
  socket_.remote_endpoint(error);
  return error.failed();
}

void Connection::note_error(ErrorCode error) {
  namespace errors = asio::error;
  timed_out_ = timed_out_ || error == errors::timed_out || error == errors::host_unreachable ||
               error == errors::network_unreachable || error == errors::connection_refused;
}

void Connection::resume() {
  const auto self = shared_from_this();
  held_ = false;
  offer({});
  if (!abandoned()) await_input();
}

// Inside a callback, which holds one reference itself.
bool Connection::abandoned() const { return weak_from_this().use_count() == 1; }

void Connection::read(Handlers handlers) {
  handlers_ = std::make_shared<const Handlers>(std::move(handlers));
  await_input();
}

void Connection::await(Tcp::socket::wait_type what, void (Connection::*then)()) {
  socket_.async_wait(what,
                     while_alive(weak_from_this(), [this, then](ErrorCode) { (this->*then)(); }));
}

void Connection::await_input() {
  if (awaiting_input_ || closed_ || paused()) return;
  awaiting_input_ = true;
  await(Tcp::socket::wait_read, &Connection::on_readable);
}

void Connection::on_readable() {
  const auto self = shared_from_this();
  bool busy = false;
  for (int turn = 0; turn < kReadsPerTurn && !paused(); ++turn) {
    ErrorCode error;
    const size_t count = receive_bytes(socket_, busy, error);
    if (error == asio::error::would_block) break;
    if (error) {
      closed_ = true;
      note_error(error);
      const auto handlers = handlers_;
      return handlers->on_closed();
    }
    offer({read_buffer.data(), count});
    if (abandoned()) return;
    busy = note_read(socket_.native_handle());
    if (!busy && count < read_buffer.size()) break;
  }
  awaiting_input_ = false;
  await_input();
}

void Connection::offer(std::string_view bytes) {
  const bool continued = !unused_input_.empty();
  if (continued) bytes = unused_input_.append(bytes);
  while (!bytes.empty() && !abandoned() && !paused()) {
    const auto handlers = handlers_;
    const size_t used = handlers->on_data(bytes);
    bytes.remove_prefix(used);
    if (used == 0 && handlers == handlers_) break;
    if (bytes.empty() || congested()) flush();
  }
  flush();
  if (!continued || bytes.size() < unused_input_.size()) std::string(bytes).swap(unused_input_);
}

void Connection::queue(std::string_view bytes) {
  if (bytes.empty()) return;
  if (output_.empty() || output_.back().shared || output_.back().own.size() > kCongestedBytes) {
    output_.emplace_back();
  }
  output_.back().own += bytes;
  unsent_bytes_ += bytes.size();
}

void Connection::queue(std::shared_ptr<const std::string> bytes) {
  if (bytes->size() < kWorthSharingBytes) return queue(std::string_view(*bytes));
  unsent_bytes_ += bytes->size();
  output_.push_back({.shared = std::move(bytes)});
}

void Connection::send(std::string_view bytes) {
  queue(bytes);
  flush();
}

void Connection::send(std::shared_ptr<const std::string> bytes) {
  queue(std::move(bytes));
  flush();
}

void Connection::finish_sending() {
  finishing_ = true;
  flush();
}

void Connection::flush() {
  if (awaiting_room_) return;
  while (!output_.empty()) {
    std::array<asio::const_buffer, 16> pieces;
    auto chunk = output_.begin();
    for (size_t i = 0; i < pieces.size() && chunk != output_.end(); ++i, ++chunk) {
      pieces[i] = asio::buffer(chunk->bytes().substr(i == 0 ? sent_of_first_ : 0));
    }
    ErrorCode error;
    const size_t count = socket_.write_some(pieces, error);
    awaiting_room_ = error == asio::error::would_block;
    if (awaiting_room_) return await(Tcp::socket::wait_write, &Connection::on_writable);
    note_error(error);
    // After an error the reader still gets what has arrived, and then the end.
    if (error) ::shutdown(socket_.native_handle(), SHUT_RDWR);
    discard_sent(error ? unsent_bytes_ : count);
  }
  if (finishing_) ::shutdown(socket_.native_handle(), SHUT_WR);
}

void Connection::discard_sent(size_t count) {
  unsent_bytes_ -= count;
  sent_of_first_ += count;
  while (!output_.empty() && sent_of_first_ >= output_.front().bytes().size()) {
    sent_of_first_ -= output_.front().bytes().size();
    output_.pop_front();
  }
}

void Connection::on_writable() {
  const auto self = shared_from_this();
  awaiting_room_ = false;
  flush();
  if (!handlers_ || !handlers_->pause_when_congested || closed_) return;
  offer({});
  if (!abandoned()) await_input();
}

}  // namespace ddprun::rdzv
