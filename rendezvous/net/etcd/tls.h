// The client side of TLS over bytes that someone else carries. Asio's own TLS stream would
// initialise OpenSSL at every start of ddprun.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "rendezvous/protocol/config.h"

struct ssl_ctx_st;
struct ssl_st;

namespace ddprun::rdzv {

/// Call before any use of OpenSSL.
void prepare_openssl();

class TlsContext {
 public:
  explicit TlsContext(const EtcdOptions& options);
  /// Why it cannot be used, such as an unreadable certificate.
  const std::optional<std::string>& error() const { return error_; }

 private:
  friend class TlsStream;
  std::shared_ptr<ssl_ctx_st> context_;
  std::optional<std::string> error_;
};

/// Sends one request, and verifies that the server's certificate is for `host`.
class TlsStream {
 public:
  struct Progress {
    std::string to_send;
    std::string plain;
    std::optional<std::string> error;
  };

  TlsStream(const TlsContext& context, const std::string& host, std::string request);
  /// Call first with nothing, then with whatever arrives.
  Progress advance(std::string_view received);

 private:
  std::shared_ptr<ssl_st> ssl_;
  std::string request_;
};

}  // namespace ddprun::rdzv
