#include "supervisor/capture/libraries.h"

#include <link.h>

#include <cstdint>
#include <cstring>

#include "supervisor/capture/libc.h"

#pragma weak _r_debug

namespace ddprun::capture {
namespace {

const link_map* own_entry() {
  const link_map* library = &_r_debug != nullptr ? _r_debug.r_map : nullptr;
  while (library != nullptr && library->l_ld != _DYNAMIC) library = library->l_next;
  return library;
}

template <class T>
const T* table_of(const link_map& library, Elf64_Sxword tag) {
  for (const Elf64_Dyn* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag != tag) continue;
    const Elf64_Addr address = entry->d_un.d_ptr;  // the loader relocates some of them in place
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<const T*>(address < library.l_addr ? library.l_addr + address
                                                               : address);
  }
  return nullptr;
}

/// The address of the function's default version, or 0. The table of GNU hashes has four words of
/// sizes, a Bloom filter, the buckets, and a word for each symbol whose low bit ends a chain.
Elf64_Addr find_function(const link_map& library, const char* name) {
  const auto* hashes = table_of<uint32_t>(library, DT_GNU_HASH);
  const auto* symbols = table_of<Elf64_Sym>(library, DT_SYMTAB);
  const auto* names = table_of<char>(library, DT_STRTAB);
  const auto* versions = table_of<Elf64_Versym>(library, DT_VERSYM);
  if (hashes == nullptr || hashes[0] == 0) return 0;
  const uint32_t bucket_count = hashes[0];
  const uint32_t first_symbol = hashes[1];
  const uint32_t* buckets = hashes + 4 + 2 * hashes[2];
  const uint32_t* chains = buckets + bucket_count;

  uint32_t hash = 5381;
  for (const char* letter = name; *letter != '\0'; ++letter) hash = hash * 33 + *letter;
  for (uint32_t index = buckets[hash % bucket_count]; index != 0; ++index) {
    constexpr Elf64_Versym kOldVersion = 0x8000;
    const Elf64_Sym& symbol = symbols[index];
    if (strcmp(names + symbol.st_name, name) == 0 && symbol.st_shndx != SHN_UNDEF &&
        ELF64_ST_TYPE(symbol.st_info) == STT_FUNC &&
        (versions == nullptr || (versions[index] & kOldVersion) == 0)) {
      return library.l_addr + symbol.st_value;
    }
    if ((chains[index - first_symbol] & 1) != 0) break;
  }
  return 0;
}

}  // namespace

const char* own_path() {
  const link_map* own = own_entry();
  return own != nullptr ? own->l_name : nullptr;
}

// A library's code lies between its start and its dynamic section.
bool is_code_of(const void* address, const char* file_name) {
  const auto place = reinterpret_cast<Elf64_Addr>(address);
  for (const link_map* library = own_entry(); library != nullptr; library = library->l_next) {
    if (place < library->l_addr || place >= reinterpret_cast<Elf64_Addr>(library->l_ld)) continue;
    const char* slash = strrchr(library->l_name, '/');
    if (slash != nullptr && strcmp(slash + 1, file_name) == 0) return true;
  }
  return false;
}

void* next_function(const char* name) {
  for (const link_map* library = own_entry(); library != nullptr;) {
    library = library->l_next;
    const Elf64_Addr address = library != nullptr ? find_function(*library, name) : 0;
    if (address != 0) return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  return dlsym(RTLD_NEXT, name);  // musl, should it get the library after all
}

}  // namespace ddprun::capture
