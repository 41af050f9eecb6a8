package cpython

import (
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/internal/process/stack/tracee"
)

// layout holds the offsets of the fields that lead to a thread's frames, and is named after CPython's structs.
type layout struct {
	minor int

	runtimeInterpreters                 uint64
	interpreterNext, interpreterThreads uint64

	threadNext, threadFrame uint64
	threadCFrame            uint64 // to 3.12
	cframeFrame             uint64 // 3.11 and 3.12, in place of threadFrame
	threadNativeID          uint64 // from 3.13

	framePrevious, frameCode, frameInstruction, frameOwner uint64

	codeFile, codeName, codeLineTable, codeFirstLine, codeInstructions uint64
	frameCopyIndex, codeCopies                                         uint64 // each thread's bytecode in 3.14t

	bytesSize, bytesData uint64

	stringLength, stringState uint64
	stringKindShift           uint
	asciiData, compactData    uint64
}

// fixedLayout describes the 64-bit releases that do not describe themselves.
func fixedLayout(minor int) layout {
	l := layout{
		minor: minor, runtimeInterpreters: 40, threadNext: 8, threadCFrame: 56, frameInstruction: 56,
		codeFile: 112, codeName: 120, codeLineTable: 136, bytesSize: 16, bytesData: 32,
		stringLength: 16, stringState: 32, stringKindShift: 2, asciiData: 48, compactData: 72,
	}
	switch minor {
	case 10:
		l.runtimeInterpreters, l.interpreterThreads, l.threadFrame, l.threadCFrame = 32, 8, 24, 48
		l.framePrevious, l.frameCode, l.frameInstruction = 24, 32, 96
		l.codeFile, l.codeName, l.codeLineTable, l.codeFirstLine = 104, 112, 120, 40
	case 11:
		l.interpreterThreads, l.cframeFrame = 16, 8
		l.framePrevious, l.frameCode, l.frameOwner = 48, 32, 69
		l.codeFirstLine, l.codeInstructions = 72, 184
	case 12:
		l.interpreterThreads, l.cframeFrame = 72, 0
		l.framePrevious, l.frameCode, l.frameOwner = 8, 0, 70
		l.codeFirstLine, l.codeInstructions = 68, 192
		l.asciiData, l.compactData = 40, 56
	}
	return l
}

// describedLayout reads the _Py_DebugOffsets that opens _PyRuntime. That struct itself changes with each release.
func describedLayout(memory *tracee.Memory, runtime uint64, minor int) (layout, error) {
	if string(memory.Bytes(runtime, 8)) != "xdebugpy" {
		return layout{}, errors.New("this Python does not describe its layout")
	}
	at := func(in313, in314 uint64) uint64 {
		if minor == 13 {
			return memory.Word(runtime + in313)
		}
		return memory.Word(runtime + in314)
	}
	l := layout{
		minor: minor, runtimeInterpreters: at(40, 40), interpreterNext: at(64, 64), interpreterThreads: at(72, 72),
		threadNext: at(168, 192), threadFrame: at(184, 208), threadNativeID: at(200, 224),
		framePrevious: at(232, 256), frameCode: at(240, 264), frameInstruction: at(248, 272), frameOwner: at(264, 288),
		codeFile: at(280, 320), codeName: at(288, 328), codeLineTable: at(304, 344), codeFirstLine: at(312, 352),
		codeInstructions: at(344, 384), bytesSize: at(520, 600), bytesData: at(528, 608),
		stringState: at(544, 624), stringLength: at(552, 632), stringKindShift: 2, asciiData: at(560, 640),
	}
	l.compactData = l.asciiData + 16
	if freeThreaded := at(16, 16) != 0; freeThreaded && minor == 14 {
		l.frameCopyIndex, l.codeCopies, l.stringKindShift = memory.Word(runtime+304), memory.Word(runtime+392), 8
	}
	return l, nil
}

func findLayout(memory *tracee.Memory, runtime uint64, symbol func(string) uint64) (layout, error) {
	const known = "gorun reads the frames of Python 3.10 to 3.14"
	version := symbol("Py_Version") // from 3.11
	if version == 0 {
		if symbol("PyIter_Send") == 0 { // from 3.10
			return layout{}, errors.New(known + ", and this one is older")
		}
		return fixedLayout(10), nil
	}
	switch minor := memory.Int32(version) >> 16 & 0xff; minor {
	case 11, 12:
		return fixedLayout(minor), nil
	case 13, 14:
		return describedLayout(memory, runtime, minor)
	default:
		return layout{}, fmt.Errorf("%s, and this is 3.%d", known, minor)
	}
}
