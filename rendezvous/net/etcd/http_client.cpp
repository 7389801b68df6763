#include "rendezvous/net/etcd/http_client.h"

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <utility>

#include "rendezvous/protocol/names.h"

namespace ddprun::rdzv {
namespace {

namespace http = boost::beast::http;

constexpr Duration kResponseLimit = std::chrono::seconds(4);
constexpr size_t kMostResponseBytes = 16 << 20;

}  // namespace

struct HttpClient::Exchange {
  ConnectionPtr connection;
  std::optional<TlsStream> tls;
  std::string unparsed;
  http::response_parser<http::string_body> parser;
};

HttpClient::HttpClient(Loop& loop, const TlsContext* tls)
    : tls_(tls), dialer_(loop), deadline_(loop) {}
HttpClient::~HttpClient() = default;

void HttpClient::cancel() {
  dialer_.cancel();
  deadline_.cancel();
  exchange_.reset();
}

void HttpClient::post(const Endpoint& server, const std::string& path, const std::string& body,
                      std::function<void(Response)> on_response) {
  cancel();
  on_response_ = std::move(on_response);
  std::string request =
      "POST " + path + " HTTP/1.1\r\nHost: " + to_text(server) +
      "\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: " +
      std::to_string(body.size()) + "\r\n\r\n" + body;
  dialer_.connect(server, [this, host = server.host, request = std::move(request)](
                              ConnectionPtr connection, const Outage& outage) mutable {
    if (!connection) return complete({.body = to_text(outage)});
    begin(std::move(connection), host, std::move(request));
  });
}

void HttpClient::begin(ConnectionPtr connection, const std::string& host, std::string request) {
  exchange_ = std::make_unique<Exchange>();
  exchange_->parser.body_limit(kMostResponseBytes);
  exchange_->parser.eager(true);
  exchange_->connection = std::move(connection);
  exchange_->connection->read({.on_data =
                                   [this](std::string_view bytes) {
                                     on_data(bytes);
                                     return bytes.size();
                                   },
                               .on_closed = [this] { on_closed(); }});
  deadline_.after(kResponseLimit,
                  [this] { complete({.body = "no answer in " + to_text(kResponseLimit)}); });
  if (tls_ == nullptr) return exchange_->connection->send(request);
  exchange_->tls.emplace(*tls_, host, std::move(request));
  on_data({});
}

void HttpClient::on_data(std::string_view bytes) {
  if (!exchange_->tls) return parse(bytes);
  TlsStream::Progress progress = exchange_->tls->advance(bytes);
  exchange_->connection->send(progress.to_send);
  if (progress.error) return complete({.body = std::move(*progress.error)});
  parse(progress.plain);
}

void HttpClient::parse(std::string_view plain) {
  auto& parser = exchange_->parser;
  std::string& unparsed = exchange_->unparsed.append(plain);
  boost::system::error_code error;
  while (!unparsed.empty() && !parser.is_done() && !error) {
    unparsed.erase(0, parser.put(boost::asio::buffer(unparsed), error));
  }
  if ((error && error != http::error::need_more) || unparsed.size() > kMostResponseBytes) {
    return complete({.body = "its answer is not HTTP, or is too long"});
  }
  if (!parser.is_done()) return;
  complete({parser.get().result_int(), std::move(parser.get().body()),
            exchange_->connection->local().host()});
}

void HttpClient::on_closed() {
  auto& parser = exchange_->parser;
  if (parser.is_header_done() && parser.need_eof()) {
    return complete({parser.get().result_int(), std::move(parser.get().body()),
                     exchange_->connection->local().host()});
  }
  complete({.body = tls_ != nullptr
                        ? "it closed the connection; does it speak TLS, and accept our certificate?"
                        : "it closed the connection; does it need protocol=https?"});
}

void HttpClient::complete(Response response) {
  cancel();
  std::exchange(on_response_, nullptr)(std::move(response));
}

}  // namespace ddprun::rdzv
