//! A few seeds. `make simulate` runs ten thousand.

use std::process::Command;

fn simulate(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_dolmen-simulator")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn nothing_is_lost() {
    assert_eq!(simulate(&["--seeds", "20"]), "20 seeds have passed.\n");
}

#[test]
#[cfg(target_os = "linux")]
fn a_seed_decides_everything() {
    let [first, other] = ["21", "22"].map(|seed| simulate(&["--seed", seed]));
    assert_ne!(first, other);
    assert_eq!(["21", "22"].map(|seed| simulate(&["--seed", seed])), [first, other]);
}
