// Says so above a picture, a table or a formula that is wider than the page.
(() => {
  const WIDE = ".wide, .table-wrapper, .math-wrapper, article p:has(> img)";

  function mark() {
    const boxes = [...document.querySelectorAll(WIDE)];
    const overflows = boxes.map((box) => box.scrollWidth > box.clientWidth + 2);
    boxes.forEach((box, place) => {
      box.classList.toggle("scrolls", overflows[place]);
      if (overflows[place]) box.tabIndex = 0; // so that the arrow keys scroll it
      else box.removeAttribute("tabindex");
    });
  }

  // The article changes its size when the window does, a fold opens, or a picture arrives.
  new ResizeObserver(() => requestAnimationFrame(mark)).observe(document.querySelector("article"));
  document.addEventListener("input", mark);
})();
