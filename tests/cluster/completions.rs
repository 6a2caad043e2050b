//! The completion scripts, in real shells.

use std::process::Command;

use mooring_e2e::mooring::Mooring;
use mooring_e2e::process::run;

use super::MOORING;

/// Loads the shell's script, and runs `then`.
async fn load(shell: &str, first: &str, then: &str) -> String {
    let mooring = Mooring::new(MOORING);
    let script = mooring.run(&["completions", shell]).await.success();
    let input = format!("{first}\n{script}\n{then}\n");
    let output = run(Command::new(shell), input.as_bytes()).await;
    assert_eq!(output.stderr, "");
    output.success()
}

async fn offered(shell: &str, words: &str) -> Vec<String> {
    let question = match shell {
        "fish" => format!("complete --do-complete 'mooring {words}' | cut -f1"),
        _ => format!(
            r#"COMP_WORDS=(mooring {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _mooring mooring "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        ),
    };
    let answer = load(shell, "", &question).await;
    answer.split_whitespace().map(String::from).collect()
}

#[tokio::test]
async fn bash_and_fish_offer_commands_flags_and_providers_but_nothing_hidden() {
    for shell in ["bash", "fish"] {
        assert_eq!(offered(shell, "dra").await, ["drain"]);
        assert_eq!(offered(shell, "drain --und").await, ["--undo"]);
        let providers = offered(shell, "plan --cloud-provider serv").await;
        assert_eq!(providers, ["serverscom"]);
        for hidden in ["genera", "--secure-p", "drain --leader-el"] {
            assert_eq!(offered(shell, hidden).await, [""; 0], "{shell}: {hidden}");
        }
    }
}

#[tokio::test]
async fn zsh_registers_the_script() {
    let set_up = "autoload -U compinit && compinit -D -u";
    let function = load("zsh", set_up, "echo $_comps[mooring]").await;
    assert_eq!(function, "_mooring\n");
}
