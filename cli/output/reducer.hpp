// The thread of `record` that reduces the spool as the job runs.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

namespace ampscope::cli {

class GrowingDatabase;

/// Make it while all signals are held, so that its thread takes none. Its trouble is told, and never thrown.
class Reducer {
 public:
  Reducer(std::string spool, std::string database);
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  ~Reducer();

  /// Writes the database, under the name that it has by now. Returns how many processes it holds. Throws if
  /// it cannot be written.
  std::size_t write_database(const std::string& path);

 private:
  void work();
  bool has_much_to_reduce() const;
  void begin();
  void give_up(const std::exception& cause);
  void stop();

  std::string spool_;
  std::string database_;
  std::string growing_path_;
  std::unique_ptr<GrowingDatabase> growing_;  ///< None for a short run, which is written in one go.
  bool has_given_up_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace ampscope::cli
