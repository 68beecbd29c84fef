#include "conformance/suite.h"

const conformance_case conformance_comm[] = {{0}};
