// The ops at the edge between a graph and the host's IR around it.
#pragma once

#include "dialects/fuse/Fuse.h"

#define GET_OP_CLASSES
#include "dialects/fuse/HostOps.h.inc"
