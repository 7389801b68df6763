#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "rendezvous/net/dialer.h"
#include "rendezvous/net/etcd/tls.h"

namespace ddprun::rdzv {

/// Posts JSON, one request at a time and each on a connection of its own. A new request cancels
/// the last, as does destruction.
class HttpClient {
 public:
  struct Response {
    unsigned status = 0;  // 0 if there was none; then `body` says why
    std::string body;
    std::string own_address;  // our end of the connection
  };

  /// `tls` is null for plain HTTP, and must otherwise outlive the client.
  HttpClient(Loop& loop, const TlsContext* tls);
  ~HttpClient();

  void post(const Endpoint& server, const std::string& path, const std::string& body,
            std::function<void(Response)> on_response);
  void cancel();

 private:
  struct Exchange;

  void begin(ConnectionPtr connection, const std::string& host, std::string request);
  void on_data(std::string_view bytes);
  void parse(std::string_view plain);
  void on_closed();
  void complete(Response response);

  const TlsContext* tls_;
  Dialer dialer_;
  Timer deadline_;
  std::unique_ptr<Exchange> exchange_;
  std::function<void(Response)> on_response_;
};

}  // namespace ddprun::rdzv
