// Macros that turn a list of vendor functions into a table for dlopen.Bind.
//
// A list is a macro over X(result, field, symbol, (parameters), (arguments)).
// Its users also give lists of K(name, value) for the vendor's constants. The
// test doubles and the test against the vendors' headers read the same lists.
#ifndef GORUN_DL_TABLE_H
#define GORUN_DL_TABLE_H

#include <stddef.h>
#include <stdint.h>

#define DL_FIELD(result, field, symbol, parameters, arguments) result(*field) parameters;
#define DL_NAME(result, field, symbol, parameters, arguments) #symbol " "
#define DL_OPTIONAL_NAME(result, field, symbol, parameters, arguments) "?" #symbol " "
#define DL_NO_NAME(result, field, symbol, parameters, arguments) "- "
#define DL_PROTOTYPE(result, field, symbol, parameters, arguments) result symbol parameters;
#define DL_CONSTANT(name, value) k_##name = value,
#define DL_UNWRAP(...) __VA_ARGS__

// Defines a C function that calls a field of a table, which Go cannot do itself.
#define DL_CALL(table, name, result, field, parameters, arguments) \
	static inline result name(const table *f DL_AFTER_TABLE parameters) { return f->field arguments; }
#define DL_AFTER_TABLE(...) __VA_OPT__(, ) __VA_ARGS__

#endif
