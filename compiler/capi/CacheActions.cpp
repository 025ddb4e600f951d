#include "compiler/capi/CacheActions.h"

#include "compiler/cache/CacheFolder.h"
#include "runtime/capi/OptionList.h"
#include "runtime/support/Error.h"
#include "runtime/support/Fork.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

namespace fusec {
namespace {

constexpr uint32_t kDefaultMegabytes = 256;
constexpr uint64_t kMegabyte = 1 << 20;

llvm::StringRef variable(const char *name) { return secure_getenv(name); }

/// Under sudo, the variables may be another user's, who could not use the folders that we make.
bool liesInAnothersFolder(std::filesystem::path path) {
  struct stat status{};
  while (stat(path.c_str(), &status) != 0 && path.has_relative_path())
    path = path.parent_path();
  return status.st_uid != geteuid() && status.st_uid != 0;
}

std::string chooseFolder() {
  // The process may change its working folder before a call needs code.
  std::error_code ignored;
  if (llvm::StringRef chosen = variable("FUSEC_CACHE_DIR"); !chosen.empty())
    return std::filesystem::absolute(chosen.str(), ignored);
  if (llvm::StringRef caches = variable("XDG_CACHE_HOME"); caches.starts_with("/"))
    return liesInAnothersFolder(caches.str()) ? "" : (caches + "/fusec").str();
  struct stat status{};
  llvm::StringRef home = variable("HOME");
  if (home.starts_with("/") && stat(home.str().c_str(), &status) == 0 && status.st_uid == geteuid())
    return (home + "/.cache/fusec").str();
  return {};
}

bool exists(const std::string &path) { return access(path.c_str(), F_OK) == 0; }

double megabytes(uint64_t bytes) { return static_cast<double>(bytes) / kMegabyte; }

llvm::json::Object toJson(const CacheSettings &settings, CacheFolder::Usage usage) {
  return llvm::json::Object{
      {"folder", settings.folder.empty() ? nullptr : jsonText(settings.folder)},
      {"entries", usage.entries},
      {"bytes", usage.bytes}};
}

} // namespace

CacheSettings cacheFromEnvironment() {
  uint32_t limit = kDefaultMegabytes;
  if (llvm::StringRef text = variable("FUSEC_CACHE_MB");
      !text.empty() && text.getAsInteger(10, limit))
    throw BadArgument(fmt::format(
        "FUSEC_CACHE_MB is '{}'; set it to a whole number of megabytes, or to 0 for no cache",
        text.str()));
  return {chooseFolder(), limit * kMegabyte};
}

Report describeCache(const CacheSettings &settings) {
  ForkGuard guard;
  CacheFolder::Usage usage;
  std::string problem;
  // Opening makes the folder, which a cache that is off should not have.
  if (settings.limitBytes > 0 || exists(settings.folder)) {
    std::variant<CacheFolder, std::string> opened = CacheFolder::open(settings);
    if (const auto *folder = std::get_if<CacheFolder>(&opened))
      usage = folder->usage();
    else
      problem = std::get<std::string>(opened);
  }
  if (settings.limitBytes == 0)
    problem = "FUSEC_CACHE_MB is 0";
  else if (buildId().empty())
    problem = "the library has no build id; link it with --build-id";

  std::string state = access(settings.folder.c_str(), W_OK) == 0 ? "on" : "read-only";
  if (!problem.empty())
    state = "off";
  Report report{fmt::format("folder   {}\nstate    {}{}\nentries  {}\nsize     {:.1f} of {} MB\n",
                            settings.folder.empty() ? "none" : settings.folder, state,
                            problem.empty() ? "" : ": " + problem, usage.entries,
                            megabytes(usage.bytes), settings.limitBytes / kMegabyte),
                toJson(settings, usage)};
  report.json["limit_bytes"] = settings.limitBytes;
  report.json["state"] = state;
  if (!problem.empty())
    report.json["reason"] = jsonText(problem);
  return report;
}

Report clearCache(const CacheSettings &settings) {
  CacheFolder::Usage deleted;
  if (exists(settings.folder)) {
    std::variant<CacheFolder, std::string> opened = CacheFolder::open(settings);
    if (const auto *problem = std::get_if<std::string>(&opened))
      fail(Place(settings.folder), "{}", *problem);
    deleted = std::get<CacheFolder>(opened).clear();
  }
  return {fmt::format("deleted {} {}, {:.1f} MB\n", deleted.entries,
                      deleted.entries == 1 ? "entry" : "entries", megabytes(deleted.bytes)),
          toJson(settings, deleted)};
}

} // namespace fusec
