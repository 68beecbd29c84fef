#include "conformance/suite.h"

const conformance_case conformance_storage[] = {{0}};
