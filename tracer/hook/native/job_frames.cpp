#include "job_frames.hpp"

namespace ampscope::shim {
namespace {

std::string_view text_of(PyObject* object) {
  std::ptrdiff_t size = 0;
  const char* const text = object != nullptr ? PyUnicode_AsUTF8AndSize(object, &size) : nullptr;
  // A file's name may have bytes that are no UTF-8.
  if (text == nullptr) PyErr_Clear();
  return text != nullptr ? std::string_view(text, static_cast<std::size_t>(size)) : "?";
}

void append_field(std::string& text, std::string_view field) {
  constexpr std::size_t kLongest = 200;
  for (const char each : field.substr(field.size() - std::min(field.size(), kLongest)))
    text += each == '\t' || each == '\n' ? ' ' : each;
}

void append_frame(std::string& text, PyObject* frame, PyObject* code, PyObject* file) {
  // Python has had qualified names in its code since 3.11.
  Reference name(PyObject_GetAttrString(code, "co_qualname"));
  if (!name) {
    PyErr_Clear();
    name = Reference(PyObject_GetAttrString(code, "co_name"));
  }
  std::string_view function = text_of(name.get());
  constexpr std::string_view kLocal = "<locals>.";
  if (const std::size_t local = function.rfind(kLocal); local != std::string_view::npos)
    function.remove_prefix(local + kLocal.size());
  if (!text.empty()) text += '\n';
  append_field(text, text_of(file));
  text += '\t' + std::to_string(std::max(0, PyFrame_GetLineNumber(frame))) + '\t';
  append_field(text, function);
}

}  // namespace

CodeOwner JobFrames::owner_of_file(PyObject* file) {
  if (const auto known = owners_.find(file); known != owners_.end()) return known->second;
  const std::string_view path = text_of(file);
  // A shell in core/patching.py claims the file of the function that it stands in for.
  const bool is_hooks = path.starts_with(hooks_folder_) || contains(path, "(probed by ampscope");
  const CodeOwner owner = is_hooks ? CodeOwner::runtime : owner_of(path);
  constexpr std::size_t kMostFiles = 10'000;
  if (owners_.size() < kMostFiles) owners_[Reference::to(file).release()] = owner;
  return owner;
}

std::string JobFrames::text_from(PyObject* innermost) {
  static PyObject* const file_name = PyUnicode_InternFromString("co_filename");
  constexpr int kDeepest = 500;
  std::string text;
  int own = 0;
  Reference frame = Reference::to(innermost);
  for (int depth = 0; frame && own < 2 && depth < kDeepest; ++depth) {
    const Reference code(PyFrame_GetCode(frame.get()));
    const Reference file(PyObject_GetAttr(code.get(), file_name));
    if (!file) break;
    const CodeOwner owner = owner_of_file(file.get());
    if (owner == CodeOwner::user || (owner == CodeOwner::package && text.empty()))
      append_frame(text, frame.get(), code.get(), file.get());
    own += owner == CodeOwner::user ? 1 : 0;
    frame = Reference(PyFrame_GetBack(frame.get()));
  }
  return text;
}

}  // namespace ampscope::shim
