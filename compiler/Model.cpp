#include "compiler/Model.h"
