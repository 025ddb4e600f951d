// Keeps the tests out of the user's cache, however they are started.
#include <gtest/gtest.h>

#include <cstdlib>

namespace {

class OwnCache : public testing::Environment {
  void SetUp() override { setenv("FUSEC_CACHE_DIR", FUSEC_TEST_CACHE, 1); }
};

const testing::Environment *const kOwnCache = testing::AddGlobalTestEnvironment(new OwnCache);

} // namespace
