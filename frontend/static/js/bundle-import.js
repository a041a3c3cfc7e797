// A bundle can hold gigabytes, so it goes in pieces, and the form then names the upload.
const form = document.getElementById("bundle");

form?.addEventListener("files-sent", (event) => {
  event.preventDefault();
  form.elements.upload.value = event.detail.uploads[0];
  if (form.elements.path) form.elements.path.value = "";
  form.requestSubmit();
});
