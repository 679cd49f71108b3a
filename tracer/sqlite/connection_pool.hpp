#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace ampscope::sqlite {

/// Lets the sources of one file share its connections, since opening one costs more than reading a small
/// process. They close once every source has been read, so that a folder of many files needs few descriptors.
template <typename Connection>
class ConnectionPool {
 public:
  ConnectionPool(std::string path, std::size_t sources) : path_(std::move(path)), sources_(sources) {}

  /// Thread-safe. Calls `read` with a connection that no other thread has, made from the path if need be.
  void read_source(const std::function<void(Connection&)>& read) {
    std::unique_ptr<Connection> connection = take_idle();
    if (!connection) connection = std::make_unique<Connection>(path_);
    read(*connection);
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(connection));
    if (++sources_read_ % sources_ == 0) idle_.clear();
  }

 private:
  std::unique_ptr<Connection> take_idle() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return nullptr;
    std::unique_ptr<Connection> connection = std::move(idle_.back());
    idle_.pop_back();
    return connection;
  }

  const std::string path_;
  const std::size_t sources_;
  std::mutex mutex_;
  std::size_t sources_read_ = 0;
  std::vector<std::unique_ptr<Connection>> idle_;
};

}  // namespace ampscope::sqlite
