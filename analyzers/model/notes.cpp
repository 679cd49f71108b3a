#include "analyzers/model/notes.hpp"

#include <algorithm>

#include "tracer/records/text.hpp"

namespace ampscope {

void QualityNotes::add(const QualityNote& note) {
  const auto [kept, is_new] = notes_.try_emplace(note.id, note);
  if (!is_new) kept->second.count = saturating_add(kept->second.count, note.count);
}

void QualityNotes::add(const QualityNotes& more) {
  for (const auto& [id, note] : more.notes_) add(note);
}

void QualityNotes::add(NoteId id, std::int64_t count) {
  if (count > 0) add(id.counted(count));
}

void QualityNotes::add(NoteId id, std::int64_t count, std::string message) {
  if (count > 0) add(QualityNote{std::string(id.entry().id), count, std::move(message)});
}

const QualityNote* QualityNotes::damage_to_records() const {
  for (const NoteId id : {NoteId("database_damaged"), NoteId("spool_damaged")}) {
    if (const auto found = notes_.find(id.entry().id); found != notes_.end()) return &found->second;
  }
  return nullptr;
}

bool QualityNotes::has_damage() const {
  return std::ranges::any_of(notes_, [](const auto& each) {
    const NoteEntry* entry = find_note(each.first);
    return entry != nullptr && entry->kind == NoteKind::damage;
  });
}

}  // namespace ampscope
