package cudahip

// #include "calls.h"
import "C"

// AnyBit makes [Device.WaitValue] wait until the word and the value have a set bit in common.
const AnyBit Comparison = C.GPU_WAIT_ANY_BIT

// CaptureID returns 0 for a stream that is not being captured. Otherwise it returns
// a number that the streams of that capture share, and that no other capture has.
func (d *Device) CaptureID(stream Stream) (uint64, error) {
	if stream == 0 {
		return 0, nil // the default stream cannot be captured
	}
	var status C.int
	var id C.ulonglong
	err := d.check("query a stream's capture", C.gpu_capture_info(d.c, C.gpu_handle(stream), &status, &id, nil, nil, nil))
	if err != nil || status == 0 {
		return 0, err
	}
	return uint64(id) + 1, nil
}
