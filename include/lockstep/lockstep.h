/* All of Lockstep's library. */
#ifndef LOCKSTEP_LOCKSTEP_H
#define LOCKSTEP_LOCKSTEP_H

#include "lockstep/graph.h"
#include "lockstep/import.h"
#include "lockstep/onnx.h"
#include "lockstep/report.h"
#include "lockstep/spelling.h"
#include "lockstep/steps.h"
#include "lockstep/summary.h"
#include "lockstep/weights.h"

#endif
