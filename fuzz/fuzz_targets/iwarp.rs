#![cfg_attr(fuzzing, no_main)]
verbatim_fuzz::target!(iwarp);
