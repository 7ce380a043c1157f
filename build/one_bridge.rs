//! Joins the bridges, so that cxx writes one C++ file for all.
//!
//! Most of the compiler's time goes on torch's headers and their templates, which it would otherwise
//! repeat for each file, precompiled or not.

use std::collections::BTreeSet;
use std::fs;

use quote::ToTokens;
use syn::{ForeignItem, Item};

use crate::Result;

/// The modules inside the files of `folder`, among which cxx finds the bridges.
pub fn join(folder: &str) -> Result<String> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut files: BTreeSet<_> = paths.collect::<Result<_>>()?;
    files.retain(|path| path.extension() == Some("rs".as_ref()));
    let (mut joined, mut aliases) = (String::new(), BTreeSet::new());
    for file in files {
        for item in syn::parse_file(&fs::read_to_string(file)?)?.items {
            let Item::Mod(mut module) = item else { continue };
            for item in module.content.iter_mut().flat_map(|(_, items)| items) {
                if let Item::ForeignMod(block) = item {
                    // Each bridge names the types that it uses, and cxx takes a name only once.
                    block.items.retain(|item| alias(item).is_none_or(|name| aliases.insert(name)));
                }
            }
            joined += &module.to_token_stream().to_string();
        }
    }
    Ok(joined)
}

/// The `Name` of `type Name = path;`, which is not Rust, so syn leaves it as tokens.
fn alias(item: &ForeignItem) -> Option<String> {
    let ForeignItem::Verbatim(tokens) = item else { return None };
    let words = tokens.clone().into_iter().map(|token| token.to_string());
    words.skip_while(|word| word != "type").nth(1)
}
