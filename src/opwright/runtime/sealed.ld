/* For the partial link of one module or runtime of a standalone library. */

/* Its inline functions stay its own, and are not merged with those of other instruction sets. */
FORCE_GROUP_ALLOCATION

/* Its constructors run only if it is chosen, since they too may hold instructions that the processor lacks. */
SECTIONS {
  .data.rel.ro.opwright : ALIGN(8) {
    opwright_constructors_begin = .;
    KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*)))
    KEEP(*(.init_array))
    opwright_constructors_end = .;
  }
}
