#include <opwright/kernel.h>

#include <opencv2/core.hpp>
#include <opencv2/imgproc.hpp>

// A cv::Mat over a view's own memory. OpenCV writes into one of the right size and type, so nothing is copied.
template <class View>
cv::Mat as_mat(View image, int depth) {
  OW_CHECK(image.numel() <= INT32_MAX, "OpenCV takes images of fewer than 2^31 values");
  OW_CHECK(image.size(2) <= CV_CN_MAX, "the image has too many channels for OpenCV");
  return cv::Mat(image.size(0), image.size(1), CV_MAKETYPE(depth, image.size(2)), (void*)image.data());
}

// Every tensor names its dtype, so these are no templates.
void my_add(ow::In<float, 3> a, ow::In<float, 3> b, ow::Out<float, 3> out) {
  if (out.numel() == 0) return;
  cv::add(as_mat(a, CV_32F), as_mat(b, CV_32F), as_mat(out, CV_32F));
}

void box_blur(ow::In<uint8_t, 3> image, std::array<int64_t, 2> size, std::string_view border, ow::Out<uint8_t, 3> out) {
  OW_CHECK(size[0] > 0 && size[1] > 0 && size[0] <= 1024 && size[1] <= 1024, "size must be from 1 to 1024");
  if (out.numel() == 0) return;
  cv::blur(as_mat(image, CV_8U), as_mat(out, CV_8U), cv::Size(size[1], size[0]), cv::Point(-1, -1),
           border == "zeros" ? cv::BORDER_CONSTANT : cv::BORDER_REPLICATE);
}
