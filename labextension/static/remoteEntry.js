// What the lessons add to JupyterLab. They work without it, as they do in Colab and VS Code.
//
// JupyterLab loads this file as a webpack container. It needs nothing but the modules that
// JupyterLab shares, so it is written as it runs, and installing the course needs no Node.js.
(() => {
  const STYLE = `
    .jp-RenderedHTMLCommon .tutorlib-listing pre { margin: 0.5em 0; }
    .jp-RenderedHTMLCommon .tutorlib-listing pre code {
      display: block; font-size: calc(0.95 * var(--jp-code-font-size));
      white-space: pre-wrap; text-indent: 12ch hanging each-line;
    }
    .tutorlib-lesson .jp-OutputArea-output :is(pre, code) {
      word-break: normal; overflow-wrap: break-word;
    }
    .tutorlib-lesson .jp-RenderedHTMLCommon details { margin-bottom: 1.5em; }
    .tutorlib-lesson .jp-RenderedHTMLCommon summary { cursor: pointer; }
    .tutorlib-cpp { color: var(--jp-content-font-color1); }
    .tutorlib-running {
      padding: 4px 0 4px calc(var(--jp-cell-prompt-width) + var(--jp-cell-collapser-width) + 8px);
      color: var(--jp-ui-font-color2); font-size: var(--jp-ui-font-size1);
    }`;
  const LONG_STRING = /(r?""")([^]*?)(?:"""|$)/g;
  const LOOKS_NATIVE = /__global__|__device__|^r"""[^]*;/; // as in site/cuda_lexer.py
  const QUIET_SECONDS = 2; // a cell that ends sooner shows no progress

  /** Colours the C++ inside Python's triple-quoted strings. */
  async function highlightCpp(shared, extensions, languages) {
    const { Decoration, EditorView } = await shared("@codemirror/view");
    const { Prec } = await shared("@codemirror/state");
    const { highlightTree } = await shared("@lezer/highlight");
    const { EditorExtensionRegistry, jupyterHighlightStyle } = await shared("@jupyterlab/codemirror");
    const { parser } = (await languages.getLanguage("text/x-c++src")).support.language;

    function marks(python) {
      const found = [];
      for (const match of python.matchAll(LONG_STRING)) {
        const [whole, before, source] = match;
        if (!LOOKS_NATIVE.test(whole)) continue;
        const start = match.index + before.length;
        const mark = (from, to, name) => {
          if (from < to) found.push(Decoration.mark({ class: name }).range(start + from, start + to));
        };
        // CUDA's own words would derail the parser, so it sees one of C++ in their place.
        const plain = source.replace(/__(global|device|shared|restrict|constant)__/g, (word) =>
          "const".padEnd(word.length),
        );
        let done = 0;
        highlightTree(parser.parse(plain), jupyterHighlightStyle, (from, to, name) => {
          mark(done, from, "tutorlib-cpp");
          mark(from, to, name);
          done = to;
        });
        mark(done, source.length, "tutorlib-cpp");
      }
      return found;
    }

    const colours = EditorView.decorations.compute(["doc"], (state) =>
      Decoration.set(marks(state.doc.toString())),
    );
    extensions.addExtension({
      name: "tutorlib:cpp",
      // The highest precedence puts these colours inside the string's own.
      factory: () => EditorExtensionRegistry.createImmutableExtension(Prec.highest(colours)),
    });
  }

  /** Counts the seconds under the cell that a lesson's kernel is working on. */
  function showProgress(panel, NotebookActions) {
    const notice = Object.assign(document.createElement("div"), { className: "tutorlib-running" });
    let queue = [];
    let since = 0;

    function update() {
      const seconds = Math.floor((Date.now() - since) / 1000);
      if (!queue.length || seconds < QUIET_SECONDS) return notice.remove();
      notice.textContent =
        `Running for ${seconds} s. A first import or compile takes a while, and so does ` +
        "interpreting a kernel. The ■ button stops it.";
      if (notice.parentNode !== queue[0].node) queue[0].node.append(notice);
    }

    function setQueue(cells) {
      if (cells[0] !== queue[0]) since = Date.now();
      queue = cells;
      update();
    }

    NotebookActions.executionScheduled.connect((_, { notebook, cell }) => {
      if (notebook === panel.content && cell.model.type === "code") setQueue([...queue, cell]);
    }, panel);
    NotebookActions.executed.connect((_, { notebook, cell, success }) => {
      if (notebook === panel.content) setQueue(success ? queue.filter((c) => c !== cell) : []);
    }, panel);
    panel.sessionContext.statusChanged.connect((_, status) => {
      if (!["idle", "busy", "starting", "unknown"].includes(status)) setQueue([]);
    }, panel);
    const timer = setInterval(update, 500);
    panel.disposed.connect(() => clearInterval(timer));
  }

  async function plugin(shared) {
    const { IEditorExtensionRegistry, IEditorLanguageRegistry } = await shared("@jupyterlab/codemirror");
    const { INotebookTracker, NotebookActions } = await shared("@jupyterlab/notebook");
    return {
      id: "tutorlib:lessons",
      autoStart: true,
      requires: [IEditorExtensionRegistry, IEditorLanguageRegistry, INotebookTracker],
      async activate(_, extensions, languages, notebooks) {
        document.head.append(Object.assign(document.createElement("style"), { textContent: STYLE }));
        notebooks.widgetAdded.connect(async (_, panel) => {
          await panel.context.ready;
          if ([...panel.model.cells].some((c) => c.sharedModel.source.includes("tutorlib.start("))) {
            panel.addClass("tutorlib-lesson");
            showProgress(panel, NotebookActions);
          }
        });
        await highlightCpp(shared, extensions, languages);
      },
    };
  }

  let scope;
  const shared = async (name) => (await Object.values(scope[name])[0].get())();
  (window._JUPYTERLAB ??= {}).tutorlib = {
    init: (given) => (scope = given),
    get: async () => {
      const made = await plugin(shared);
      return () => ({ __esModule: true, default: made });
    },
  };
})();
