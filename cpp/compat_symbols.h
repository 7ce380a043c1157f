// The symbols that we use and that some supported torch lacks.
//
// They are weak, so that a module loads under any supported torch and gets as far as its version
// check, instead of failing in the loader. `make matrix` notices when one is missing here.
#pragma once

// clang-format off
asm(".weak _ZN2at14namedinference15propagate_namesEPN3c1010TensorImplENS1_8ArrayRefINS_7DimnameEEEb");
asm(".weak _ZN2at4impl9get_namesEPKN3c1010TensorImplE");
asm(".weak _ZN2at7Dimname10fromSymbolEN3c106SymbolE");
asm(".weak _ZN3c1016OutOfMemoryErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE");
asm(".weak _ZN3c1019NotImplementedErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE");
asm(".weak _ZN3c104impl3cow14check_cow_readEPKNS_11StorageImplE");
asm(".weak _ZN3c104impl3cow15materialize_cowEPNS_11StorageImplE");
asm(".weak _ZN3c104impl3cow17COWDeleterContextC1ESt10unique_ptrIvPFvPvEE");
asm(".weak _ZN3c104impl3cow17COWDeleterContextC1ESt10unique_ptrIvPFvPvEESt8optionalINS_6StreamEEm");
asm(".weak _ZN3c104impl3cow23materialize_cow_storageERNS_11StorageImplE");
// clang-format on
