//! Examples in `--help`, and completions.

use clap::{Args, Command};
use clap_complete::Shell;

/// A line is shown under the command that it starts with.
const EXAMPLES: &str = include_str!("examples.txt");

/// Adds examples to each command that has no verbs of its own.
pub fn with_examples(command: Command, parents: &str) -> Command {
    let words = format!("{parents}{} ", command.get_name());
    if command.has_subcommands() {
        return command.mut_subcommands(|verb| with_examples(verb, &words));
    }
    let own = EXAMPLES.lines().filter(|line| line.starts_with(&words) || *line == words.trim_end());
    let examples: String = own.map(|line| format!("\n  {line}")).collect();
    let notes = command.get_after_help().map(|notes| format!("{notes}\n\n")).unwrap_or_default();
    command.after_help(format!("{notes}Examples:{examples}"))
}

#[derive(Args)]
pub struct Completions {
    /// The shell that is to complete commands.
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> anyhow::Result<()> {
        // The generator panics at a closed pipe, so it writes to memory.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::command_line(), "dolmen", &mut script);
        Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
    }
}

#[cfg(all(test, feature = "iceberg"))]
mod tests {
    use super::*;

    /// Checks the command that a line of shell starts with.
    fn check(line: &str) {
        let words = shlex::split(line).unwrap_or_else(|| panic!("{line}"));
        let words = words.into_iter().take_while(|word| !word.starts_with(['>', '<', '|', '&']));
        if let Err(error) = crate::command_line().try_get_matches_from(words) {
            panic!("{line}\n{error}");
        }
    }

    #[test]
    fn every_command_has_an_example() {
        let mut commands = vec![crate::command_line()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(command.has_subcommands() || help.contains("Examples:\n  dolmen"), "{command}");
            commands.extend(command.get_subcommands().cloned());
        }
    }

    #[test]
    fn the_examples_and_the_commands_in_the_manual_are_valid() {
        EXAMPLES.lines().for_each(check);
        let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
        let pages = std::fs::read_dir(format!("{root}/docs")).unwrap().map(|entry| entry.unwrap().path());
        for page in pages.filter(|path| path.is_file()).chain([format!("{root}/README.md").into()]) {
            let text = String::from_utf8(std::fs::read(page).unwrap()).unwrap_or_default();
            let code = text.split("```").skip(1).step_by(2);
            code.flat_map(str::lines)
                .map(str::trim)
                .filter(|line| line.starts_with("dolmen "))
                .for_each(check);
        }
    }
}
