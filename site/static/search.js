// Finds the passages that hold every word. Those that define or head it come first.
(() => {
  const MOST = 60;
  const AROUND = 110; // characters of a snippet, on each side of the first hit
  const query = new URLSearchParams(location.search).get("q") ?? "";
  const stems = (query.match(/[\p{L}\p{N}_]+/gu) ?? []).map((word) =>
    word.length > 3 ? word.replace(/(?<=ss|ch|x)es$|(?<!s)s$/i, "") : word,
  );
  const pattern = (stem) => new RegExp(`(?<![\\p{L}\\p{N}])(${stem})`, "iu");
  const patterns = stems.map(pattern);
  const holdsAll = (text) => patterns.every((each) => each.test(text));

  function element(tag, ...children) {
    const made = document.createElement(tag);
    made.append(...children);
    return made;
  }

  function snippet(text) {
    const anyWord = pattern(stems.join("|"));
    const hit = text.search(anyWord);
    let shown = text.slice(Math.max(hit - AROUND, 0), hit + 2 * AROUND);
    if (hit > AROUND) shown = shown.replace(/^\S*/, "…");
    if (hit + 2 * AROUND < text.length) shown = shown.replace(/\S*$/, "…");
    return shown.split(anyWord).map((part, place) => (place % 2 ? element("mark", part) : part));
  }

  function result({ address, where, text }) {
    const link = Object.assign(element("a", where.join(" › ")), { href: address });
    return element("li", link, element("p", ...snippet(text)));
  }

  document.querySelector("article [name=q]").value = query;
  if (!stems.length) return;
  const found = PASSAGES.filter(({ text }) => holdsAll(text));
  found.sort((a, b) => holdsAll(b.names) - holdsAll(a.names));
  const count = found.length > MOST ? `The first ${MOST} of ${found.length}` : found.length;
  const said = found.length ? `${count} found.` : "No paragraph has all of those words.";
  document
    .querySelector("#search-results")
    .append(element("p", said), element("ul", ...found.slice(0, MOST).map(result)));
})();
