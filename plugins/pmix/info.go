//go:build pmix

package pmix

// #include "server.h"
import "C"

import (
	"fmt"
	"unsafe"
)

// infoList is a list of PMIx attributes.
type infoList []info

// info.value is a string, bool, uint16, uint32, rankValue, nodeMap, procMap or infoList.
type info struct {
	key   string
	value any
}

type (
	rankValue int
	// nodeMap holds host names with commas between them.
	nodeMap string
	// procMap holds each node's ranks with commas between them, and semicolons between nodes.
	procMap string
)

// array returns the list in the library's form. It is made once for each world, and never freed.
func (l infoList) array() (*C.pmix_data_array_t, error) {
	list := C.PMIx_Info_list_start()
	defer C.PMIx_Info_list_release(list)
	for _, item := range l {
		if err := item.addTo(list); err != nil {
			return nil, err
		}
	}
	array := (*C.pmix_data_array_t)(C.calloc(1, C.sizeof_pmix_data_array_t))
	return array, check("convert attributes", C.PMIx_Info_list_convert(list, array))
}

func (i info) addTo(list unsafe.Pointer) error {
	key := C.CString(i.key)
	defer C.free(unsafe.Pointer(key))
	add := func(value unsafe.Pointer, kind C.pmix_data_type_t) error {
		return check("add "+i.key, C.PMIx_Info_list_add(list, key, value, kind))
	}
	addText := func(value string, compress func(text *C.char, result **C.char) C.pmix_status_t) error {
		text := C.CString(value)
		defer C.free(unsafe.Pointer(text))
		if compress == nil {
			return add(unsafe.Pointer(text), C.PMIX_STRING)
		}
		var compressed *C.char
		if err := check("compress "+i.key, compress(text, &compressed)); err != nil {
			return err
		}
		defer C.free(unsafe.Pointer(compressed))
		return add(unsafe.Pointer(compressed), C.PMIX_REGEX)
	}
	switch value := i.value.(type) {
	case string:
		return addText(value, nil)
	case nodeMap:
		return addText(string(value), func(text *C.char, result **C.char) C.pmix_status_t {
			return C.PMIx_generate_regex(text, result)
		})
	case procMap:
		return addText(string(value), func(text *C.char, result **C.char) C.pmix_status_t {
			return C.PMIx_generate_ppn(text, result)
		})
	case bool:
		return add(unsafe.Pointer(&value), C.PMIX_BOOL)
	case uint16:
		return add(unsafe.Pointer(&value), C.PMIX_UINT16)
	case uint32:
		return add(unsafe.Pointer(&value), C.PMIX_UINT32)
	case rankValue:
		rank := C.pmix_rank_t(value)
		return add(unsafe.Pointer(&rank), C.PMIX_PROC_RANK)
	case infoList:
		array, err := value.array()
		if err != nil {
			return err
		}
		return add(unsafe.Pointer(array), C.PMIX_DATA_ARRAY)
	}
	return fmt.Errorf("attribute %s has the unknown type %T", i.key, i.value)
}

// attributes are those that the library passes to a callback, by key. They last as long as the call.
type attributes map[string]*C.pmix_value_t

func newAttributes(first *C.pmix_info_t, count C.size_t) attributes {
	all, list := attributes{}, unsafe.Slice(first, count)
	for i := range list {
		all[C.GoString(&list[i].key[0])] = &list[i].value
	}
	return all
}

// bytes returns a copy of the string or byte object under the first of the keys that is there.
func (a attributes) bytes(keys ...string) []byte {
	for _, key := range keys {
		if value := a[key]; value != nil {
			found := C.bytes_of(value)
			return C.GoBytes(unsafe.Pointer(found.bytes), C.int(found.size))
		}
	}
	return nil
}

func (a attributes) number(key string) int {
	if a[key] == nil {
		return 0
	}
	return int(C.number_of(a[key]))
}

// copyStrings copies a list that ends in NULL.
func copyStrings(list **C.char) (texts [][]byte) {
	for at := list; at != nil && *at != nil; at = (**C.char)(unsafe.Add(unsafe.Pointer(at), unsafe.Sizeof(*at))) {
		texts = append(texts, []byte(C.GoString(*at)))
	}
	return texts
}
