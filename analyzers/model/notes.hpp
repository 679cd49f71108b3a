// The losses, repairs and guesses of a run: its `data_quality`.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "analyzers/model/note_catalogue.hpp"
#include "tracer/records/records.hpp"

namespace ampscope {

/// Null for an id that a job made up.
constexpr const NoteEntry* find_note(std::string_view id) {
  for (const NoteEntry& entry : kNoteCatalogue) {
    if (entry.id == id) return &entry;
  }
  return nullptr;
}

/// An id of the catalogue. Any other does not compile.
class NoteId {
 public:
  consteval NoteId(const char* id) : entry_(*find_note(id)) {}

  const NoteEntry& entry() const { return entry_; }
  QualityNote counted(std::int64_t count) const {
    return {std::string(entry_.id), count, std::string(entry_.meaning)};
  }

 private:
  const NoteEntry& entry_;
};

/// Those with one id are added up, and the first message stands for them.
class QualityNotes {
 public:
  void add(const QualityNote& note);
  void add(const QualityNotes& more);
  /// A count of 0 adds nothing.
  void add(NoteId id, std::int64_t count = 1);
  /// With a message that says more than the catalogue's.
  void add(NoteId id, std::int64_t count, std::string message);
  void remove(NoteId id) { notes_.erase(std::string(id.entry().id)); }

  bool has(NoteId id) const { return notes_.contains(id.entry().id); }
  bool has_damage() const;
  /// Of a recording, which is checked as it is read. Null if there is none.
  const QualityNote* damage_to_records() const;
  const std::map<std::string, QualityNote, std::less<>>& by_id() const { return notes_; }

 private:
  std::map<std::string, QualityNote, std::less<>> notes_;
};

}  // namespace ampscope
