#pragma once

#include "voxlane/affine_sample.h"
#include "voxlane/axis_sample.h"
#include "voxlane/box_filter.h"
#include "voxlane/gaussian_filter.h"
#include "voxlane/grid_sample.h"
#include "voxlane/mapped_sample.h"
#include "voxlane/max_pool.h"
#include "voxlane/resize.h"
#include "voxlane/spline_filter.h"
#include "voxlane/strided_copy.h"
#include "voxlane/window.h"
