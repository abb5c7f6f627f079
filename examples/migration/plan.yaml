objective: Move a project off datetime.utcnow(), which Python 3.12 deprecates

steps:
  - id: status
    tool: git.git_status
    args: {repo_path: .}
    ensures: "'working tree clean' in output"

  - id: found
    depends_on: status
    tool: fs.search_files
    args: {path: ., pattern: "**/*.py", excludePatterns: ["test_*.py"]}

  - id: migration
    on_failure: compensate              # if anything in here fails, every write is undone
    steps:
      - id: edits
        for_each: ${found.content.splitlines()}
        steps:
          - id: old
            tool: fs.read_text_file
            args: {path: "${item}"}
          - id: new
            when: "'utcnow' in old.content"
            specialist: coding
            task: Rewrite this module to use timezone-aware UTC times, not datetime.utcnow(). Give the whole source.
            tools: []
            returns: {type: object, required: [source], properties: {source: {type: string}}}
          - id: save
            tool: fs.write_file
            args: {path: "${item}", content: "${new.source}"}
            undo: {tool: fs.write_file, args: {path: "${item}", content: "${old.content}"}}

      - id: tests
        depends_on: edits
        tool: run_tests
        ensures: output.passed

      - id: diff
        depends_on: tests
        tool: git.git_diff_unstaged
        args: {repo_path: .}

      - id: review
        depends_on: diff
        specialist: review
        task: Does this diff replace datetime.utcnow() correctly, and change nothing else?
        tools: []
        returns:
          type: object
          required: [approved, reason]
          properties: {approved: {type: boolean}, reason: {type: string}}
        ensures: output.approved

      - id: stage
        depends_on: review
        tool: git.git_add
        args: {repo_path: ., files: [.]}
        undo: {tool: git.git_reset, args: {repo_path: .}}

      - id: commit
        depends_on: stage
        tool: git.git_commit
        args: {repo_path: ., message: Use timezone-aware UTC times}
    output: {review: "${review.reason}", commit: "${commit}"}

output: ${migration}
