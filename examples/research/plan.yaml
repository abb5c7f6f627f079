objective: Answer questions from a folder of incident reports, with sources that are checked
inputs:
  questions:
    - Why did checkout fail in March?
    - Which follow-up work is still open?

steps:
  - id: findings
    for_each: ${inputs.questions}       # an agent for each question, all at once
    on_failure: continue                # a bad answer costs only its own question
    steps:
      - id: found
        specialist: research
        task: "Answer from the documents, and quote each source word for word: ${item}"
        tools: [files.list, files.search, files.read]
        returns:
          type: object
          required: [answer, sources]
          properties:
            answer: {type: string}
            sources:
              type: array
              minItems: 1
              items:
                type: object
                required: [path, quote]
                properties: {path: {type: string}, quote: {type: string, minLength: 10}}

      - id: checked                     # no model here: a quote is in its file, or it is not
        for_each: ${found.sources}
        tool: files.read
        args: {path: "${item.path}"}
        ensures: "' '.join(item.quote.split()) in ' '.join(output.split())"

      - id: finding
        depends_on: checked
        when: null not in checked
        output: {question: "${item}", answer: "${found.answer}", sources: "${found.sources}"}
    output: ${finding}

output: ${findings}
