// The messages are those of NCCL 2.4 to 2.30. Each pattern names the file in NCCL's src that prints it.
#include "tracer/records/nccl_log.hpp"

#include <re2/re2.h>

#include <utility>

#include "tracer/records/environment.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

template <typename... Groups>
bool begins(std::string_view text, const RE2& pattern, Groups*... groups) {
  re2::StringPiece rest(text.data(), text.size());
  return RE2::Consume(&rest, pattern, groups...);
}

/// transport/p2p.cc, shm.cc, net.cc and coll_net.cc
std::optional<NcclEdges> edge_in(std::string_view message) {
  static const RE2 kEdge(
      R"((?:Channel|Ring|CollNet) [\d/]+ : [^:]* via (P2P|SHM|NET|COLLNET|direct shared memory))"
      R"(/?(.{0,80}))");
  static const RE2 kNetwork(R"(([^/]+)/(\d{1,4}))");
  static const RE2 kMethod(R"(((?:direct pointer|[A-Za-z]+)(?:/[A-Za-z]+)*))");
  std::string kind;
  std::string rest;
  if (!begins(message, kEdge, &kind, &rest)) return std::nullopt;
  NcclEdges edge;
  if (kind.ends_with("NET")) {
    int port = 0;
    if (!begins(rest, kNetwork, &edge.method, &port)) return std::nullopt;
    edge.transport = kind == "NET" ? Transport::net : Transport::collnet;
    edge.port = port;
    edge.gpu_direct = contains(rest, "/GDRDMA");
  } else {
    edge.transport = kind == "P2P" ? Transport::p2p : Transport::shm;
    begins(rest, kMethod, &edge.method);
  }
  return edge;
}

std::optional<NcclFact> fact_in(std::string_view message) {
  using enum NcclTopic;
  struct Rule {
    NcclTopic topic;
    RE2 pattern;  ///< Its group is the fact's name.
  };
  static const Rule kRules[] = {
      // init.cc and misc/cudawrap.cc
      {version, {R"([NR]CCL version (\d{1,3}\.\d{1,3}\.\d{1,3}))"}},
      {driver, {R"(cudaDriverVersion (\d{1,9}))"}},
      {network, {R"(Using network (\w(?:[\w -]{0,38}\w)?))"}},
      // transport/net_ib, misc/ibvsymbols.cc and misc/ibvwrap.cc
      {no_rdma, {R"((?:NET/IB : No device found|Failed to open libibverbs)())"}},
      {unopened, {R"(NET/IB : Unable to open device ([\w.-]{1,64}))"}},
      {unopened, {R"(Call to ibv_open_device failed())"}},
      // The plugin for libfabric, aws-ofi-nccl, has one name whether it carries RDMA or TCP.
      {no_rdma, {R"(NET/OFI Selected [Pp]rovider is (tcp|udp|sockets|net)\b)"}},
      {active_port, {R"(NET/OFI Selected [Pp]rovider is (efa|cxi|verbs)\b)"}},
      // graph/topo.cc, which says the same of every TCP interface under NET/Socket
      {no_gpu_direct,
       {R"(NET/(?:[^S]|S[^o])[^:]{0,40}: GPU Direct RDMA Disabled for HCA \d+ '([^']{1,128})')"}}};
  // misc/param.cc
  static const RE2 kVariable(R"(([NR]CCL_\w{1,60}) set by environment to (\S{0,199}[^\s.]))");
  static const RE2 kNodes(R"(comm \S+ rank \d+ nRanks \d+ nNodes (\d{1,6}))");
  NcclFact fact;
  for (const Rule& rule : kRules) {
    fact.topic = rule.topic;
    if (begins(message, rule.pattern, &fact.name)) return fact;
  }
  if (begins(message, kVariable, &fact.name, &fact.value)) {
    fact.topic = variable;
    return is_allowed_variable(fact.name) ? std::optional(fact) : std::nullopt;
  }
  int count = 0;
  return begins(message, kNodes, &count) ? std::optional(NcclFact{.topic = nodes, .number = count})
                                         : std::nullopt;
}

}  // namespace

bool NcclLog::has_room() {
  constexpr std::size_t kMostEntries = 1 << 20;
  if (entries_ < kMostEntries) return true;
  ++left_out_;
  return false;
}

void NcclLog::add(NcclFact fact, Said& said) {
  shows_setup_ = shows_setup_ || fact.topic == NcclTopic::network || fact.topic == NcclTopic::port ||
                 fact.topic == NcclTopic::no_rdma || fact.topic == NcclTopic::unopened;
  if (has_room() && said.facts.insert(std::move(fact)).second) ++entries_;
}

/// "[0]mlx5_0:1/IB [1]mlx5_1:1/RoCE", or for ports that act as one, "[0]={[0] mlx5_0:1/IB, [1] mlx5_1:1/IB}".
void NcclLog::take_ports(std::string_view list, Said& said) {
  static const RE2 kDevice(R"(\[(\d{1,4})\](=\{[^}]*\}|\S+))");
  static const RE2 kPort(R"(([\w.-]{1,64}:\d{1,3})[:\d-]*/(\w{1,16}))");
  re2::StringPiece devices(list.data(), list.size());
  re2::StringPiece ports;
  for (int number = 0; RE2::FindAndConsume(&devices, kDevice, &number, &ports);) {
    NcclFact port{.topic = NcclTopic::port, .number = number};
    while (RE2::FindAndConsume(&ports, kPort, &port.name, &port.value)) add(port, said);
  }
}

void NcclLog::take_message(std::string_view message, int device, Said& said) {
  static const RE2 kInterfaces(R"((?:NET/Socket |Bootstrap ?): Using)");
  static const RE2 kInterface(R"([ \]]([A-Za-z][\w.-]{0,15}):[\da-f])");
  if (std::optional<NcclEdges> edge = edge_in(message)) {
    shows_setup_ = true;
    if (has_room() && said.edges[*edge]++ == 0) ++entries_;
  } else if (std::optional<NcclFact> fact = fact_in(message)) {
    add(std::move(*fact), said);
  } else if (message.starts_with("NET/IB : Using")) {
    take_ports(message.substr(0, message.find(';')), said);
  } else if (re2::StringPiece rest(message.data(), message.size()); RE2::Consume(&rest, kInterfaces)) {
    for (std::string name; RE2::FindAndConsume(&rest, kInterface, &name);)
      add({.topic = NcclTopic::interface, .name = name}, said);
  } else if (contains(message, " - Init COMPLETE")) {
    // With one GPU visible to each rank, all have CUDA's number 0. Only their bus ids differ.
    static const RE2 kBus(R"( busId (\w{1,16}))");
    NcclFact gpu{.topic = NcclTopic::gpu, .number = device};
    RE2::PartialMatch(rest, kBus, &gpu.name);
    add(std::move(gpu), said);
  }
}

void NcclLog::take(std::string_view line) {
  // debug.cc. The first group is what comes before, which is a message if two were written into one line.
  static const RE2 kStart(
      R"((.*?)([\w-]{1,64}):(\d{1,9}):\d+ \[(\d{1,4})\] (?:\S+:\d+ (?:\(\w+\) )?)?[NR]CCL (?:INFO|WARN) )",
      RE2::Latin1);
  static const RE2 kBareVersion(R"([NR]CCL version (\d{1,3}\.\d{1,3}\.\d{1,3})\+)", RE2::Latin1);
  if (!contains(line, "CCL ")) return;
  re2::StringPiece rest(line.data(), line.size());
  re2::StringPiece before;
  Said* said = nullptr;
  int device = 0;
  int next_device = 0;
  for (Speaker speaker;
       RE2::Consume(&rest, kStart, &before, &speaker.second, &speaker.first, &next_device);) {
    if (said != nullptr) take_message({before.data(), before.size()}, device, *said);
    if (!has_room()) return;
    const auto [place, is_new] = said_.try_emplace(speaker);
    entries_ += is_new ? 1 : 0;
    said = &place->second;
    device = next_device;
  }
  if (said != nullptr) return take_message({rest.data(), rest.size()}, device, *said);
  if (NcclFact version; RE2::PartialMatch(rest, kBareVersion, &version.name)) add(version, said_[{}]);
}

/// A message may begin in the middle of another program's line, whose last word then sticks to the host.
const std::string& NcclLog::true_host(const Speaker& speaker) const {
  const std::string& name = speaker.second;
  for (std::size_t length = 1; length < name.size(); ++length) {
    const auto shorter = said_.find({speaker.first, name.substr(name.size() - length)});
    if (shorter != said_.end()) return shorter->first.second;
  }
  return name;
}

void NcclLog::write(ProcessWriter& writer, const std::string& host) const {
  if (!shows_setup_) return;
  std::set<NcclFact> facts;
  std::map<NcclEdges, std::int64_t> edges;
  for (const auto& [speaker, said] : said_) {
    const std::string& name = host.empty() ? true_host(speaker) : host;
    for (NcclFact fact : said.facts) {
      fact.host = name;
      facts.insert(std::move(fact));
    }
    for (const auto& [kind, count] : said.edges) {
      NcclEdges edge = kind;
      edge.host = name;
      edges[edge] += count;
    }
  }
  for (const NcclFact& fact : facts) writer.add(fact);
  for (const auto& [kind, count] : edges) {
    NcclEdges edge = kind;
    edge.count = count;
    writer.add(edge);
  }
  writer.note("nccl_lines_left_out",
              "lines of NCCL's log are left out, because it has over a million different ones", left_out_);
}

}  // namespace ampscope
